"""The kernels of the screens. No (queries, rows) table reaches memory: only each tile's few least totals.

Codes are padded to whole tiles, blocks of queries and steps of columns, so their loads need no mask; every
other access has one. Offsets are 64-bit, as rows x columns passes 2^31 at ordinary sizes. Programs that
run together share their rows.
"""

import triton
import triton.language as tl

from torchknn._core import ranking
from torchknn._engines.tensor.bounds import coding

from .numbers import double, power_of_two, widened

EMPTY_SLOT = tl.constexpr(ranking.EMPTY_SLOT)
UNBOUNDED = tl.constexpr(coding.UNBOUNDED)
INFINITY = tl.constexpr(float("inf"))
LARGEST = tl.constexpr(0)  # a POWER; so are the whole numbers from 1
FRACTIONAL = tl.constexpr(-1)


@triton.jit(
    do_not_specialize=["points", "scales", "count", "columns", "tiles", "tile", "exponent", "is_query"]
)
def encode(
    points,
    scales,
    centre,
    codes,
    terms,
    count: tl.int64,
    columns: tl.int32,
    padded_count: tl.int64,
    padded_columns: tl.int32,
    tiles: tl.int64,
    tile: tl.int64,
    exponent: tl.int32,
    is_query: tl.int32,
    clamp,
    length,
    error,
    SIGNED: tl.constexpr,
    POINTS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Frame and round points. Member m of tile t is point m * tiles + t; a row past the last has term inf.

    Float16 codes are row-major, with the terms of `Coding.encode`. Float32 codes are column-major; a row's
    term is 0, and a query's is its 1-norm.
    """
    place = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    point = place % tile * tiles + place // tile
    inside = place < padded_count
    present = inside & (point < count)
    scale = tl.load(scales + point, present, 0.0)[:, None] if scales is not None else None
    lengths, errors = tl.zeros((POINTS, STEP), tl.float32), tl.zeros((POINTS, STEP), tl.float32)
    for start in range(0, padded_columns, STEP):
        column = start + tl.arange(0, STEP)[None, :]
        values = widened(
            tl.load(points + point[:, None] * columns + column, present[:, None] & (column < columns), 0)
        )
        if scales is not None:
            values *= scale
        if centre is not None:
            values -= tl.load(centre + column, column < columns, 0.0)
        framed = tl.minimum(tl.maximum((values * power_of_two(exponent)).to(tl.float32), -clamp), clamp)
        stored = inside[:, None] & (column < padded_columns)
        if codes.dtype.element_ty == tl.float16:
            code = tl.where(tl.abs(framed) > 2.0**-14, framed, 0.0).to(tl.float16)
            tl.store(codes + place[:, None] * padded_columns + column, code, stored)
            rounded = code.to(tl.float32)
            lengths += rounded * rounded
            errors += (framed - rounded) * (framed - rounded)
            if SIGNED:
                errors = tl.where(tl.abs(framed) >= clamp, INFINITY, errors)
        else:
            tl.store(codes + column.to(tl.int64) * padded_count + place[:, None], framed, stored)
            lengths += tl.abs(framed)
    term = tl.sum(lengths, 1)
    if codes.dtype.element_ty == tl.float16:
        distance = tl.sqrt(tl.sum(errors, 1)) + tl.sqrt(term) * 2.0**-22 + 2.0**-40
        term = tl.maximum(length * term - error * distance * distance, UNBOUNDED)
    else:
        term = tl.where(is_query != 0, term, 0.0)
    tl.store(terms + place, tl.where(present, term, INFINITY), inside)


@triton.jit
def _flipped(bits):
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
        bits = _flipped(bits)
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


@triton.jit
def _raised(values, power):
    return tl.where(
        values > 0.0, tl.exp2(tl.log2(tl.maximum(values, double(1e-300))) * tl.cast(power, tl.float64)), 0.0
    )


@triton.jit(do_not_specialize=["first", "count", "width", "tiles", "depth", "exponent", "whole"])
def unpack(
    packed,
    places,
    query_terms,
    first,
    rows,
    bounds,
    rest,
    count: tl.int32,
    width: tl.int32,
    tiles: tl.int32,
    depth: tl.int32,
    exponent: tl.int32,
    whole: tl.int32,
    kept,
    vanished,
    share,
    floor,
    p,
    TILE: tl.constexpr,
    POWER: tl.constexpr,
    SIGNED: tl.constexpr,
    QUERIES: tl.constexpr,
    STEP: tl.constexpr,
):
    """`Candidates` from the least stored totals and their `places`; `screens.Scale` gives the formula.

    A row that is not listed is beyond the last total of its tile and, unless these are the `whole` of the
    stored totals, beyond the greatest of them.
    """
    query = (tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES))[:, None]
    allowance = (
        tl.load(query_terms + query, query < count, 0.0).to(tl.float64) if query_terms is not None else None
    )
    offset = tl.load(first + query, query < count, 0) if first is not None else None
    greatest = tl.full((QUERIES, STEP), -INFINITY, tl.float64)
    least_last = tl.full((QUERIES, STEP), INFINITY, tl.float64)
    for start in range(0, width, STEP):
        slot = start + tl.arange(0, STEP)[None, :]
        cell, present = query * width + slot, (query < count) & (slot < width)
        bits, place = tl.load(packed + cell, present, 0), tl.load(places + cell, present, 0).to(tl.int32)
        member, tile = (bits & (TILE - 1)).to(tl.int64), (place // depth).to(tl.int64)
        bits = _flipped(bits & -TILE) if SIGNED else bits & -TILE
        total = bits.to(tl.float32, bitcast=True).to(tl.float64)
        if SIGNED:
            bound = tl.where(total < UNBOUNDED / 2, -INFINITY, total * 0.5 * power_of_two(-exponent))
        else:
            bound = tl.maximum(
                tl.minimum(total, 3e38) * tl.cast(kept, tl.float64) - tl.cast(vanished, tl.float64), 0.0
            )
            if POWER == 2:
                bound = tl.sqrt(bound)
            elif POWER > 2 or POWER == FRACTIONAL:
                bound = _raised(bound, 1.0 / p) if p > 1.0 else bound
            if query_terms is not None:
                lost = _raised(allowance, tl.minimum(p, 1.0)) if POWER == FRACTIONAL else allowance
                bound = tl.maximum(
                    bound - lost * tl.cast(share, tl.float64) - tl.cast(floor, tl.float64), 0.0
                )
            if POWER == FRACTIONAL:
                bound = bound if p > 1.0 else _raised(bound, 1.0 / p)
        hidden = total == INFINITY
        bound = tl.where(hidden, INFINITY, tl.minimum(bound * power_of_two(-exponent), double(1e300)))
        row = member * tiles + tile if first is None else offset + tile * TILE + member
        tl.store(rows + cell, tl.where(hidden, EMPTY_SLOT, row), present)
        tl.store(bounds + cell, bound, present)
        greatest = tl.maximum(greatest, tl.where(present, bound, -INFINITY))
        is_last = present & (place % depth == depth - 1) & (depth < TILE)
        least_last = tl.minimum(least_last, tl.where(is_last, bound, INFINITY))
    beyond = tl.where(whole != 0, INFINITY, tl.max(greatest, 1))
    tl.store(rest + query, tl.minimum(beyond, tl.min(least_last, 1))[:, None], query < count)
