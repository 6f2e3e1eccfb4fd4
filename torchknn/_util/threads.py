"""Sharing CPU work among as many threads as torch uses, without changing any of torch's settings."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch

Task = Callable[[int, int], Iterator[None] | None]
Key = TypeVar("Key")
Made = TypeVar("Made")


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(64, os.cpu_count() or 1), thread_name_prefix="torchknn")


NO_FORK = threading.RLock()
"""Held while importing or compiling. A fork waits for it, as nobody would release the child's locks."""

_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)  # a child inherits the pool but none of its threads
    os.register_at_fork(
        before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release
    )


def uninterrupted(work: Callable[..., Made], *arguments: Any) -> Made:
    """Import or compile out of reach of a fork and of Ctrl-C, after which numba would never work again.

    Ctrl-C reaches the main thread alone. So that thread only waits, and the work goes on without it.
    """

    def without_forks() -> Made:
        with NO_FORK:
            return work(*arguments)

    future = None
    if threading.current_thread() is threading.main_thread():
        with suppress(RuntimeError):  # no thread can start
            future = _pool.submit(without_forks)
    return without_forks() if future is None else future.result()


def parallel_for(task: Task, count: int, step: int) -> None:
    """Call `task(start, stop)` on each `step` of `range(count)`, from several threads.

    A task must release the GIL to gain, and must not call torch, which would start a thread team of
    its own in each worker. A long task is a generator: an error or Ctrl-C stops it where it yields.
    """
    if count <= step:
        for _ in task(0, count) or ():
            pass
        return
    starts = iter(range(0, count, step))
    failed = threading.Event()

    def work() -> None:
        try:
            for start in starts:
                for _ in task(start, min(start + step, count)) or ():
                    if failed.is_set():
                        break
                if failed.is_set():
                    break
        except BaseException:
            failed.set()
            raise

    # Not the pool's futures: where a thread cannot start there is none, yet another may take up the work.
    helpers = [threading.Lock() for _ in range(min(torch.get_num_threads(), math.ceil(count / step)) - 1)]
    errors: list[BaseException] = []

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                errors.append(error)

    try:
        with suppress(RuntimeError):  # no more threads can start: the caller does the rest
            for busy in helpers:
                _pool.submit(assist, busy)
        work()
        for busy in helpers:
            with busy:  # a helper that starts after this finds nothing left to do
                pass
    except BaseException:
        failed.set()
        raise
    if errors:
        raise errors.pop()


def even_step(count: int, least: int, most: int) -> int:
    """A step of `least` to `most` that cuts `count` into the same number of tasks for each thread."""
    threads = torch.get_num_threads()
    rounds = max(1, math.ceil(count / (most * threads)))
    return max(least, math.ceil(count / (rounds * threads)))


class Once(Generic[Key, Made]):
    """Things that are costly to make: each is made by the first thread to need it, while others wait."""

    def __init__(self) -> None:
        self._made: dict[Key, Made] = {}
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy a lock that is held

    def __contains__(self, key: Key) -> bool:
        return key in self._made

    def get(self, key: Key, make: Callable[[Key], Made]) -> Made:
        try:
            return self._made[key]
        except KeyError:
            pass
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            made = self._made[key] = self._made[key] if key in self._made else make(key)
        return made

    def forget(self, key: Key) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._made.pop(key, None)


_writers: WeakKeyDictionary[object, dict[int, threading.Lock]] = WeakKeyDictionary()


def writing(owner: object) -> threading.Lock:
    """The lock that lets one thread at a time change `owner`, kept apart so that `owner` can be pickled."""
    try:
        return _writers[owner][os.getpid()]
    except KeyError:
        return _writers.setdefault(owner, {}).setdefault(os.getpid(), threading.Lock())
