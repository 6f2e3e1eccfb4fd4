"""How kernels are compiled and cached, and how they call vector code."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.extending import intrinsic

from torchknn._util.threads import uninterrupted

from . import simd
from .simd import Memory, Value

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_PART_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls: serial, free of the GIL, allocating nothing, kept on disk."""
    # numba notices changes only to the kernel's own file, so the cache's name covers all that is inlined.
    function.__qualname__ += f"_{_sources_digest()}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        dispatcher._cache = _NoCache()
    dispatcher._compile_for_args = partial(uninterrupted, dispatcher._compile_for_args)
    return dispatcher


def pinned(dispatcher: Any) -> Callable[..., Any]:
    """A `kernel` that skips numba's look at its arguments' types, which takes longer than a small search.

    Every call must pass the same types as the first: arrays of the same dtype and rank, and contiguous.
    """
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = dispatcher._compile_for_args(*arguments)
        return entry(*arguments)

    call.__wrapped__ = dispatcher  # type: ignore[attr-defined]
    return call


def is_cached(function: Any) -> bool:
    """Whether a `pinned` kernel has been compiled on this install."""
    dispatcher = function.__wrapped__
    folder, name = dispatcher.stats.cache_path, dispatcher.py_func.__qualname__
    return folder is not None and any(Path(folder).glob(f"*.{name}-*.nbc"))


def part(function: Callable[..., Any]) -> Any:
    """Compile a function into the kernels that call it."""
    return numba.njit(**_PART_OPTIONS)(function)


def inline(returns: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Let kernels call vector code.

    It gets a `Memory` for an array, a `Value` for a number, and a namespace for a named tuple. Other vector
    code calls its `emit`.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, called: Any, operands: Any) -> Any:
            token = simd.builder.set(builder)
            try:
                result = emit(*(_wrap(context, *pair) for pair in zip(called.args, operands, strict=True)))
            finally:
                simd.builder.reset(token)
            return context.get_dummy_value() if returns == types.void else result.raw

        def typer(_: Any, *arguments: Any) -> Any:
            return returns(*map(types.unliteral, arguments)), generate

        own = signature(emit)
        context = signature(typer).parameters["_"]
        typer.__signature__ = own.replace(parameters=[context, *own.parameters.values()])  # type: ignore[attr-defined]
        typer.__name__ = emit.__name__
        callable_by_kernels: Any = intrinsic(typer)
        callable_by_kernels.emit = emit
        return callable_by_kernels

    return decorate


def outlined(emit: Callable[..., tuple[Value, ...]]) -> Callable[..., tuple[Value, ...]]:
    """Make vector code a function of its own: emitted once, with all the registers to itself."""

    @wraps(emit)
    def call(*arguments: Any) -> tuple[Value, ...]:
        caller, operands = simd.builder.get(), []

        def collect(raw: Any) -> Any:
            operands.append(raw)
            return raw

        for argument in arguments:
            _rebuild(argument, collect)
        fixed = "_".join(str(int(argument)) for argument in arguments if isinstance(argument, int))
        name = f"torchknn_{emit.__name__}_{fixed}"
        function = caller.module.globals.get(name)
        if function is None:
            shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(raw.type for raw in operands)])
            function = ir.Function(caller.module, shape, name)
            function.linkage = "internal"
            function.attributes.add("noinline")
            token = simd.builder.set(ir.IRBuilder(function.append_basic_block()))
            try:
                slots, *rest = function.args
                parameters = iter(rest)
                results = emit(*(_rebuild(argument, lambda _: next(parameters)) for argument in arguments))
                for place, value in enumerate(results):
                    (Memory(slots, torch.int64) + place).view(value.dtype)[0] = value
                simd.builder.get().ret_void()
            finally:
                simd.builder.reset(token)
            function.result_dtypes = [value.dtype for value in results]
        out = Memory(
            cgutils.alloca_once(caller, ir.IntType(64), max(1, len(function.result_dtypes))), torch.int64
        )
        caller.call(function, [out.view(torch.uint8).raw, *operands])
        return tuple((out + place).view(dtype)[0] for place, dtype in enumerate(function.result_dtypes))

    return call


@inline(types.int64)
def lowest_bit(mask: Value) -> Value:
    """The number of the lowest bit that is set."""
    return simd.trailing_zeros(mask)


@inline(types.int64)
def bit_count(mask: Value) -> Value:
    """The number of bits that are set."""
    return simd.call("llvm.ctpop.i64", torch.int64, 0, mask)


def aligned(size: int, dtype: Any, *, zeroed: bool = False) -> np.ndarray:
    """A flat array that starts on a cache line."""
    spare = (np.zeros if zeroed else np.empty)(size + 64, dtype)
    start = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[start : start + size]


def _wrap(context: Any, kind: Any, raw: Any) -> Any:
    builder = simd.builder.get()
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, raw)
        return Memory(array.data, getattr(torch, str(kind.dtype)), Value(array.nitems, torch.int64))
    if hasattr(kind, "fields"):
        members = zip(kind.fields, kind, cgutils.unpack_tuple(builder, raw), strict=True)
        return SimpleNamespace(**{name: _wrap(context, member, value) for name, member, value in members})
    value = Value(raw, getattr(torch, str(kind)))
    return value.to(torch.int64) if isinstance(kind, types.Integer) else value


def _rebuild(argument: Any, replace: Callable[[Any], Any]) -> Any:
    """`argument` with each LLVM value in it replaced."""
    if isinstance(argument, Value | Memory):
        return type(argument)(replace(argument.raw), argument.dtype)
    if isinstance(argument, SimpleNamespace):
        return SimpleNamespace(**{name: _rebuild(member, replace) for name, member in vars(argument).items()})
    return argument


@cache
def _sources_digest() -> str:
    compiled = Path(__file__).parents[1]
    shared = [f"../../_core/{name}.py" for name in ("arithmetic", "formulas", "metric", "ranking")]
    own = [*compiled.rglob("*.py"), *compiled.glob("../sparse/*.py")]
    sources = [*sorted(own), *(compiled / name for name in shared)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


@cache
def _announce() -> None:
    logging.getLogger("torchknn").info("Compiling the search for this CPU. It takes a few seconds, once.")


class _NoCache(NullCache):
    """Where no folder is writable, each process compiles for itself."""

    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce()


class _InTreeLast(CompileResultCacheImpl):
    """Files beside the source outlive `pip uninstall`, and their folders then hide an editable install."""

    _locator_classes = sorted(
        CompileResultCacheImpl._locator_classes, key=lambda each: "InTree" in each.__name__
    )


class _Cache(FunctionCache):
    """numba's cache, which a full disk or a damaged file only makes slower."""

    _impl_class = _InTreeLast

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # numba would first import all that compiling needs, SciPy's BLAS too; these kernels use none.
            loaded = self._load_overload(sig, target_context)
        except Exception:
            loaded = None
            with suppress(OSError):
                self.flush()
        if loaded is None:
            _announce()
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
