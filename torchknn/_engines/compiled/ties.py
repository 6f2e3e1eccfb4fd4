"""The rows that tie with a list's last place, gathered while the list is made.

A log notes each offered row whose key was at most the list's last at the time. When it is full, it drops
those that have since fallen behind. Those ahead of the last place are all in the list, so that makes room,
unless more rows tie than the caller has room for: those are only counted.
"""

from typing import Any

import torch

from .codegen.jit import outlined
from .codegen.simd import Memory, Value, Variable, constant, loop, when

_LENGTH, _LOST_KEY, _LOST, _FIRST = 0, 1, 2, 4
"""A header, and then pairs of a key and a row."""


def log_size(places: Any, room: Any) -> Any:
    """The length of the int64 log of a list that holds fewer entries than `places`."""
    return (places * 2 + room) * 2 + _FIRST


def clear(log: Memory) -> None:
    log[0] = constant([_FIRST, 0, 0, 0], torch.int64, _FIRST)


def note(log: Memory, key: Value, row: Value, last_key: Value, places: Value, room: Value) -> None:
    """Note a row before it is put in the list."""
    with when(log[_LENGTH] == log_size(places, room), likely=False):
        _make_room(log, last_key, room)
    length = log[_LENGTH]
    log[length], log[length + 1], log[_LENGTH] = key, row, length + 2


def write_out(log: Memory, last_key: Value, tied: Memory, room: Value) -> Value:
    """Write the rows that have the last key, as far as they fit, and return their number."""
    count = Variable(log[_LOST].where(log[_LOST_KEY] == last_key, 0))
    with loop(_FIRST, log[_LENGTH], 2) as place:
        with when(count.value < room):
            tied[count.value] = log[place + 1].to(tied.dtype)
        count.value = count.value + (log[place] == last_key).to(torch.int64)
    return count.value


@outlined
def _make_room(log: Memory, last_key: Value, room: Value) -> tuple[Value, ...]:
    tied = Variable(log[_LOST].where(log[_LOST_KEY] == last_key, 0))
    with loop(_FIRST, log[_LENGTH], 2) as place:
        tied.value = tied.value + (log[place] == last_key).to(torch.int64)
    lost, kept = tied.value > room, Variable(constant(_FIRST, torch.int64))
    log[_LOST_KEY], log[_LOST] = last_key, tied.value.where(lost, 0)
    with loop(_FIRST, log[_LENGTH], 2) as place:
        stays = log[place] <= last_key - lost.to(torch.int64)
        log[kept.value] = log.load(place, 2)
        kept.value = kept.value + stays.to(torch.int64) * 2
    log[_LENGTH] = kept.value
    return ()
