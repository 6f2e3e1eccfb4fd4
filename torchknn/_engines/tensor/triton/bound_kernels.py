"""The kernels of the screens. No (queries, rows) table reaches memory: only each tile's few least totals.

Codes are padded to whole tiles, blocks of queries and steps of columns, so their loads need no mask; every
other access has one. Offsets are 64-bit, as rows x columns passes 2^31 at ordinary sizes. Programs that
run together share their rows.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from .numbers import EMPTY_SLOT, INFINITY

LARGEST = tl.constexpr(0)  # a POWER; so are the whole numbers from 1
FRACTIONAL = tl.constexpr(-1)


@triton.jit
def flipped(bits):
    """Between a float's bits and an int32 that ranks negative floats rightly too."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _following(packed, least):
    """Each query's least value above `least`. The subtraction wraps those already taken to the top."""
    step = tl.min((packed - (least + 1)[:, None]).to(tl.uint32, bitcast=True), 1)
    return least + 1 + step.to(tl.int32, bitcast=True)


@triton.jit
def _store_least(totals, out, wanted, depth, DEPTH: tl.constexpr, SIGNED: tl.constexpr):
    """Store each query's least totals, ascending, rounded down to make room for their members' numbers.

    A constant DEPTH lets the loop around this one be pipelined; with 0 it is `depth`.
    """
    bits = totals.to(tl.int32, bitcast=True)
    if SIGNED:
        bits = flipped(bits)
    packed = (bits & -totals.shape[1]) | tl.arange(0, totals.shape[1])[None, :]
    least = tl.min(packed, 1)
    tl.store(out, least, wanted)
    if DEPTH > 0:
        for place in tl.static_range(1, DEPTH):
            least = _following(packed, least)
            tl.store(out + place, least, wanted)
    else:
        for place in range(1, depth):
            least = _following(packed, least)
            tl.store(out + place, least, wanted)


@triton.jit(do_not_specialize=["count", "tiles", "run", "depth"])
def least_products(
    queries,
    query_terms,
    rows,
    row_terms,
    out,
    count: tl.int32,
    tiles: tl.int32,
    run: tl.int32,
    depth: tl.int32,
    columns: tl.int32,
    QUERIES: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    RESIDENT: tl.constexpr,
    DEPTH: tl.constexpr,
    SIGNED: tl.constexpr,
):
    """A block of queries against a `run` of tiles, on tensor cores. If RESIDENT, STEP is all the columns."""
    blocks = tl.cdiv(count, QUERIES)
    block, first = (tl.program_id(0) % blocks).to(tl.int64), tl.program_id(0) // blocks * run
    query, column, member = block * QUERIES + tl.arange(0, QUERIES), tl.arange(0, STEP), tl.arange(0, TILE)
    left = queries + block * QUERIES * columns + (tl.arange(0, QUERIES)[:, None] * columns + column[None, :])
    terms = tl.load(query_terms + query)
    if RESIDENT:
        resident = tl.load(left)
    for tile in range(first, tl.minimum(first + run, tiles)):
        start = tl.cast(tile, tl.int64) * TILE
        right = rows + start * columns + (member[None, :] * columns + column[:, None])
        if RESIDENT:
            products = tl.dot(resident, tl.load(right))  # float16 inputs: TF32 does not apply
        else:
            products = tl.zeros((QUERIES, TILE), tl.float32)
            for step in range(0, columns, STEP):
                products = tl.dot(tl.load(left + step), tl.load(right + step), products)
        totals = (tl.load(row_terms + start + member)[None, :] - 2.0 * products) + terms[:, None]
        _store_least(totals, out + (query * tiles + tile) * depth, query < count, depth, DEPTH, SIGNED)


@triton.jit
def _differences(left, right, query_stride, row_stride, columns, p, POWER, UNROLL, NATIVE):
    """The totals of (queries, 1) and (1, rows) pointers into column-major codes."""
    totals = tl.zeros((left.shape[0], right.shape[1]), tl.float32)
    for _ in range(0, columns, UNROLL):
        for _ in tl.static_range(UNROLL):
            size = tl.abs(tl.load(left) - tl.load(right))
            if POWER == LARGEST:
                totals = tl.maximum(totals, size)
            elif POWER == FRACTIONAL:
                if NATIVE:  # `tl.log2` is a polynomial of twenty steps
                    log = tl.inline_asm_elementwise(
                        "lg2.approx.ftz.f32 $0, $1;", "=f,f", [size], tl.float32, True, 1
                    )
                else:
                    log = tl.log2(size)
                totals += tl.exp2(p * log)
            else:
                term = size
                for _ in tl.static_range(POWER - 1):
                    term *= size
                totals += term
            left += query_stride
            right += row_stride
    return tl.minimum(totals, 3e38)


@triton.jit(do_not_specialize=["first", "stop", "count", "tiles", "depth", "columns"])
def least_differences(
    queries,
    rows,
    row_terms,
    first,
    stop,
    out,
    count: tl.int32,
    tiles: tl.int32,
    depth: tl.int32,
    columns: tl.int32,
    query_stride: tl.int64,
    row_stride: tl.int64,
    p,
    QUERIES: tl.constexpr,
    TILE: tl.constexpr,
    POWER: tl.constexpr,
    UNROLL: tl.constexpr,
    NATIVE: tl.constexpr,
):
    """A block of queries against one tile of all the rows or, given `first` and `stop`, of their spans."""
    blocks = tl.cdiv(count, QUERIES)
    query = (tl.program_id(0) % blocks).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    tile = (tl.program_id(0) // blocks).to(tl.int64)
    left, place, cells = (
        queries + query[:, None],
        tile * TILE + tl.arange(0, TILE),
        out + (query * tiles + tile) * depth,
    )
    if first is None:
        totals = _differences(
            left, rows + place[None, :], query_stride, row_stride, columns, p, POWER, UNROLL, NATIVE
        )
        _store_least(totals + tl.load(row_terms + place)[None, :], cells, query < count, depth, 0, False)
    else:
        waiting = query < count
        firsts, stops = tl.load(first + query, waiting, 0), tl.load(stop + query, waiting, 0)
        while tl.max(waiting.to(tl.int32), 0) > 0:  # once for each span that the block has
            start = tl.min(tl.where(waiting, firsts, EMPTY_SLOT), 0)
            end = tl.min(tl.where(waiting & (firsts == start), stops, EMPTY_SLOT), 0)
            served = waiting & (firsts == start) & (stops == end)
            row = tl.where(start + place < end, start + place, 0)
            totals = _differences(
                left, rows + row[None, :], query_stride, row_stride, columns, p, POWER, UNROLL, NATIVE
            )
            terms = tl.load(row_terms + row, start + place < end, INFINITY)
            _store_least(totals + terms[None, :], cells, served, depth, 0, False)
            waiting = waiting & ~served
