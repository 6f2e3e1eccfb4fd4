"""Vector code in Python: operating on a `Value` emits an LLVM instruction into the kernel being compiled.

Methods are named as on `torch.Tensor`, so that one formula can serve both. Python's own `for` and
`if` run at compile time, to unroll and specialise; `loop` and `when` run in the kernel. LLVM splits
a vector of any length into the registers that the CPU has. Nothing is fused or reordered unless asked.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

builder: ContextVar[Any] = ContextVar("builder")

FEATURES = frozenset(
    flag[1:] for flag in cpu_target.target_context.codegen().magic_tuple()[2].split(",") if flag[:1] == "+"
)
"""The instruction sets that numba compiles for."""
REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx2" in FEATURES else 16

_REALS = {torch.float64: ir.DoubleType(), torch.float32: ir.FloatType()}
_UNSIGNED = (torch.uint8, torch.bool)


def llvm_type(dtype: torch.dtype, lanes: int = 0) -> Any:
    """The type of a vector, or of a scalar if `lanes` is 0."""
    scalar = _REALS.get(dtype) or ir.IntType(1 if dtype == torch.bool else dtype.itemsize * 8)
    return ir.VectorType(scalar, lanes) if lanes else scalar


def constant(number: Any, dtype: torch.dtype, lanes: int = 0) -> "Value":
    """A number in every lane, or a list of numbers with one for each."""
    numbers = number if isinstance(number, list) else [number] * max(lanes, 1)
    numbers = [float(n) if dtype in _REALS else int(n) for n in numbers]
    return Value(ir.Constant(llvm_type(dtype, lanes), numbers if lanes else numbers[0]), dtype)


def call(name: str, dtype: torch.dtype, lanes: int, *operands: Any) -> "Value":
    """Call an LLVM intrinsic."""
    return Value(_call(name, llvm_type(dtype, lanes), operands), dtype)


def _call(name: str, returns: Any, operands: Sequence[Any]) -> Any:
    raw = [x.raw if isinstance(x, Value) else x for x in operands]
    signature = ir.FunctionType(returns, [x.type for x in raw])
    return builder.get().call(cgutils.get_or_insert_function(builder.get().module, signature, name), raw)


def _operator(real: str, whole: str) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = self.aligned(other)
        return Value(getattr(builder.get(), real if a.dtype in _REALS else whole)(a.raw, b.raw), a.dtype)

    return apply


def _comparison(symbol: str) -> Callable[["Value", Any], Any]:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = self.aligned(other)
        name = (
            "fcmp_ordered"
            if a.dtype in _REALS
            else "icmp_unsigned"
            if a.dtype in _UNSIGNED
            else "icmp_signed"
        )
        return Value(getattr(builder.get(), name)(symbol, a.raw, b.raw), torch.bool)

    return apply


class Value:
    """A scalar or a vector in the kernel. Numbers and scalars are spread to match a vector operand."""

    def __init__(self, raw: Any, dtype: torch.dtype) -> None:
        self.raw, self.dtype = raw, dtype
        self.lanes: int = raw.type.count if isinstance(raw.type, ir.VectorType) else 0

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "")
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the kernel runs: use `when` or `where`")

    def __neg__(self) -> "Value":
        return constant(0, self.dtype, self.lanes) - self

    def __invert__(self) -> "Value":
        return Value(builder.get().not_(self.raw), self.dtype)

    def aligned(self, other: Any) -> tuple["Value", "Value"]:
        """Both operands with the same lanes."""
        if not isinstance(other, Value):
            return self, constant(other, self.dtype, self.lanes)
        assert other.dtype == self.dtype, (self.dtype, other.dtype)
        return self.spread(other.lanes), other.spread(self.lanes)

    def spread(self, lanes: int) -> "Value":
        """A scalar in every lane; a vector as it is."""
        if self.lanes or not lanes:
            return self
        return self.view(self.dtype, 1).pick([0] * lanes)

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector, followed by `other`."""
        order = constant(list(lanes), torch.int32, len(lanes))
        return Value(
            builder.get().shuffle_vector(self.raw, (self if other is None else other).raw, order.raw),
            self.dtype,
        )

    def view(self, dtype: torch.dtype, lanes: int | None = None) -> "Value":
        """The same bits as another dtype."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize if lanes is None else lanes
        return Value(builder.get().bitcast(self.raw, llvm_type(dtype, lanes)), dtype)

    def to(self, dtype: torch.dtype) -> "Value":
        """The same numbers as another dtype. Reals are truncated to integers, which must hold them."""
        if dtype == self.dtype:
            return self
        unsigned, wider = self.dtype in _UNSIGNED, dtype.itemsize > self.dtype.itemsize
        if self.dtype in _REALS:
            name = "fptosi" if dtype not in _REALS else "fpext" if wider else "fptrunc"
        elif dtype in _REALS:
            name = "uitofp" if unsigned else "sitofp"
        else:
            name = "zext" if unsigned else "sext" if wider else "trunc"
        return Value(getattr(builder.get(), name)(self.raw, llvm_type(dtype, self.lanes)), dtype)

    def where(self, condition: "Value", other: Any) -> "Value":
        """This where `condition` holds, else `other`."""
        a, b = self.spread(condition.lanes).aligned(other)
        return Value(builder.get().select(condition.raw, a.raw, b.raw), self.dtype)

    def masked_fill(self, condition: "Value", other: Any) -> "Value":
        a, b = self.aligned(other)
        return b.where(condition, a)

    def maximum(self, other: Any) -> "Value":
        return self.where(self > other, other)

    def minimum(self, other: Any) -> "Value":
        return self.where(self < other, other)

    def clamp(self, min: Any = None, max: Any = None) -> "Value":
        value = self if min is None else self.maximum(min)
        return value if max is None else value.minimum(max)

    def abs(self) -> "Value":
        return self._intrinsic("fabs")

    def sqrt(self) -> "Value":
        return self._intrinsic("sqrt")

    def floor(self) -> "Value":
        return self._intrinsic("floor")

    def round(self) -> "Value":
        return self._intrinsic("rint")

    def addcmul(self, a: "Value", b: "Value") -> "Value":
        """self + a * b, fused where the CPU can: for bounds only, never for the exact measure."""
        return a.spread(self.lanes)._intrinsic("fmuladd", b.spread(self.lanes), self)

    def fold(self, combine: Callable[["Value", "Value"], "Value"] = __add__) -> "Value":
        """Combine the upper half of the lanes into the lower, down to a scalar."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.pick(range(half)), value.pick(range(half, 2 * half)))
        return value.view(self.dtype, 0)

    def bitmask(self) -> "Value":
        """An int64 whose bit i is lane i of these booleans."""
        bits = builder.get().bitcast(self.raw, ir.IntType(self.lanes))
        return Value(builder.get().zext(bits, ir.IntType(64)), torch.int64)

    def count(self) -> "Value":
        """How many of these booleans hold."""
        return self.bitmask()._intrinsic("ctpop")

    @property
    def suffix(self) -> str:
        """How LLVM names this type in an overloaded intrinsic."""
        scalar = f"{'f' if self.dtype in _REALS else 'i'}{self.dtype.itemsize * 8}"
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def _intrinsic(self, name: str, *others: "Value") -> "Value":
        return call(f"llvm.{name}.{self.suffix}", self.dtype, self.lanes, self, *others)


def first_lanes(count: Value, lanes: int) -> Value:
    """Booleans that hold in the first `count` lanes."""
    return constant(list(range(lanes)), torch.int32, lanes) < count.to(torch.int32)


def leading_zeros(number: Value) -> Value:
    """The zero bits above an int64's highest one."""
    return call("llvm.ctlz.i64", torch.int64, 0, number, constant(0, torch.bool))


def trailing_zeros(number: Value) -> Value:
    """The zero bits below the lowest one of an int64 that is not 0."""
    return call("llvm.cttz.i64", torch.int64, 0, number, constant(1, torch.bool))


def from_float16(bits: Value) -> Value:
    """The float32 of each finite float16, given as int16 bits."""
    if FEATURES & {"f16c", "fp-armv8"}:
        half = ir.VectorType(ir.HalfType(), bits.lanes) if bits.lanes else ir.HalfType()
        halves = builder.get().bitcast(bits.raw, half)
        return Value(builder.get().fpext(halves, llvm_type(torch.float32, bits.lanes)), torch.float32)
    # LLVM would call a library that numba does not link. Read as if normal, a subnormal x is x / 2 + 2^-15.
    wide = bits.to(torch.int32)
    normal = (((wide & 0x7FFF) << 13) + (112 << 23)).view(torch.float32)
    size = normal.minimum(normal * 2.0 - 2.0**-14)
    return (size.view(torch.int32) | (wide & -(1 << 31))).view(torch.float32)


def _index(value: Value | int) -> Value:
    return value.to(torch.int64) if isinstance(value, Value) else constant(value, torch.int64)


class Memory:
    """A contiguous array, indexed flatly and unchecked."""

    def __init__(self, raw: Any, dtype: torch.dtype, size: Value | None = None) -> None:
        self.raw, self.dtype, self.size = (
            builder.get().bitcast(raw, llvm_type(dtype).as_pointer()),
            dtype,
            size,
        )

    def __add__(self, offset: Value | int) -> "Memory":
        return Memory(builder.get().gep(self.raw, [_index(offset).raw]), self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return self.load(offset, 0)

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        assert value.dtype == self.dtype, (self.dtype, value.dtype)
        builder.get().store(value.raw, self._pointer(offset, value.lanes), align=1)

    def view(self, dtype: torch.dtype) -> "Memory":
        return Memory(self.raw, dtype)

    def where(self, condition: Value, other: "Memory") -> "Memory":
        """This array if `condition` holds, else `other`."""
        return Memory(builder.get().select(condition.raw, self.raw, other.raw), self.dtype)

    def load(self, offset: Value | int, lanes: int, count: Value | None = None) -> Value:
        """A vector. With a `count` of at most `lanes`, only so many are read, and the rest are 0."""
        if count is None:
            return Value(builder.get().load(self._pointer(offset, lanes), align=1), self.dtype)
        zeros = constant(0, self.dtype, lanes)
        if "avx512bw" in FEATURES or ("avx2" in FEATURES and self.dtype.itemsize >= 4):
            operands = (
                self._pointer(offset, lanes),
                constant(1, torch.int32),
                first_lanes(count, lanes),
                zeros,
            )
            return call(f"llvm.masked.load.{zeros.suffix}.p0", self.dtype, lanes, *operands)

        def lane_by_lane() -> Value:
            padded = Variable(zeros)
            with loop(0, count) as lane:
                padded.memory[lane] = self[lane + offset]
            return padded.value

        return choose((count == lanes, lambda: self.load(offset, lanes)), (None, lane_by_lane))

    def prefetch(self, offset: Value | int) -> None:
        """Start to bring that element's cache line in."""
        hints = (constant(n, torch.int32) for n in (0, 3, 1))  # for reading, into every level, as data
        _call("llvm.prefetch.p0", ir.VoidType(), [(self + offset).view(torch.uint8).raw, *hints])

    def _pointer(self, offset: Value | int, lanes: int) -> Any:
        return builder.get().bitcast((self + offset).raw, llvm_type(self.dtype, lanes).as_pointer())


class Variable:
    """A `value` that a `loop` or a `when` may set. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self.slot, self.dtype = cgutils.alloca_once(builder.get(), initial.raw.type), initial.dtype
        self.value = initial

    @property
    def memory(self) -> Memory:
        """Its lanes as an array."""
        return Memory(self.slot, self.dtype)

    @property
    def value(self) -> Value:
        return Value(builder.get().load(self.slot), self.dtype)

    @value.setter
    def value(self, value: Value) -> None:
        builder.get().store(value.raw, self.slot)


@contextmanager
def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    """`for index in range(start, stop, step)`, in the kernel."""
    index = Variable(_index(start))
    with while_(lambda: index.value < _index(stop)):
        yield index.value
        index.value = index.value + step


@contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    """`while condition()`, in the kernel. LLVM is told to leave it rolled."""
    code = builder.get()
    test, body, end = (code.append_basic_block() for _ in range(3))
    code.branch(test)
    code.position_at_end(test)
    code.cbranch(condition().raw, body, end)
    code.position_at_end(body)
    yield
    hint = code.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(code.module, [], name=str(len(code.module.metadata)))
    identity.operands = (identity, hint)  # a loop's metadata starts with itself
    code.branch(test).set_metadata("llvm.loop", identity)
    code.position_at_end(end)


def when(condition: Value, likely: bool | None = None) -> Any:
    """`if condition`, in the kernel."""
    return builder.get().if_then(condition.raw, likely)


def choose(*cases: tuple[Value | None, Callable[[], Any]]) -> Any:
    """`if`, `elif`, `else` in the kernel: the Value, or tuple of them, of the first case that holds.

    The last case has None as its condition.
    """
    (condition, first), *others = cases
    if condition is None:
        return first()
    code, outcomes = builder.get(), []
    with code.if_else(condition.raw) as branches:
        for branch, emit in zip(branches, (first, lambda: choose(*others)), strict=True):
            with branch:
                result = emit()
                outcomes.append((result if isinstance(result, tuple) else (result,), code.block))
    if result is None:
        return None
    joined = []
    for position, value in enumerate(outcomes[0][0]):
        phi = code.phi(value.raw.type)
        for values, block in outcomes:
            phi.add_incoming(values[position].raw, block)
        joined.append(Value(phi, value.dtype))
    return tuple(joined) if isinstance(result, tuple) else joined[0]
