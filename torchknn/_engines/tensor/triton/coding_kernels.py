"""The kernels on either side of a bound: points to codes, and stored totals to candidates."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from torchknn._engines.tensor.bounds import coding

from .bound_kernels import FRACTIONAL, flipped
from .numbers import EMPTY_SLOT, INFINITY, double, power_of_two, widened

UNBOUNDED = tl.constexpr(coding.UNBOUNDED)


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
    """`Candidates` from the least stored totals and their `places`; `screen.Scale` gives the formula.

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
        bits = flipped(bits & -TILE) if SIGNED else bits & -TILE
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
