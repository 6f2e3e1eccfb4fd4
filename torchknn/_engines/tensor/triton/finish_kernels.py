"""The finish in two kernels. Launch them with `enable_fp_fusion=False`, or products and sums are fused.

Users' tensors may be aligned only to their elements, and no size is specialised, so that the binary that
was proved is the one that runs. Every access is masked, and offsets are 64-bit.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from torchknn._core import arithmetic, formulas
from torchknn._core.metric import Kind

from .numbers import EMPTY_SLOT, INFINITY, double, exp2, log2, widened

EUCLIDEAN = tl.constexpr(Kind.EUCLIDEAN.value)
MANHATTAN = tl.constexpr(Kind.MANHATTAN.value)
CHEBYSHEV = tl.constexpr(Kind.CHEBYSHEV.value)
COSINE = tl.constexpr(Kind.COSINE.value)
GENERAL = tl.constexpr(Kind.GENERAL.value)
DOT = tl.constexpr(Kind.DOT.value)
COSINE_FLOOR = tl.constexpr(formulas.COSINE_FLOOR)
SMALL_SQUARES, LARGE_SQUARES = map(tl.constexpr, formulas.SAFE_SQUARES)
FOLDS = tl.constexpr(arithmetic.LANES.bit_length() - 1)


@triton.jit
def _total(left, right, first, second, live, columns, KIND, LANES: tl.constexpr):
    """`arithmetic.ordered_sum` of each pair's terms: running totals by lane, folded in halves.

    `first` and `second` are the two scales under cosine, the logarithm of the largest difference and p for
    a general p, and else a gain, or None.
    """
    lanes = tl.arange(0, LANES)[None, :]
    totals = tl.zeros((live.shape[0], LANES), tl.float64)
    for start in range(0, columns, LANES):
        present = live[:, None] & (start + lanes < columns)
        query = widened(tl.load(left[:, None] + start + lanes, present, 0))
        row = widened(tl.load(right[:, None] + start + lanes, present, 0))
        if KIND == COSINE:
            query, row = query * first[:, None], row * second[:, None]
        if KIND == DOT:
            totals += query * row
        elif KIND == MANHATTAN:
            totals += tl.abs(query - row)
        elif KIND == CHEBYSHEV:
            totals = tl.maximum(totals, tl.abs(query - row))
        elif KIND == GENERAL:  # `formulas.power_terms`
            size = tl.abs(query - row)
            totals += tl.where(size == 0.0, 0.0, exp2(tl.minimum(log2(size) - first[:, None], 0.0) * second))
        else:
            difference = query - row if KIND == COSINE or first is None else (query - row) * first[:, None]
            totals += difference * difference
    if KIND == CHEBYSHEV:
        total = tl.max(totals, 1)
    else:
        for fold in tl.static_range(FOLDS):
            if LANES >> fold > 1:  # a sum of two has no order
                totals = tl.sum(tl.reshape(totals, (live.shape[0], 2, LANES >> fold + 1)), 1)
        total = tl.reshape(totals, (live.shape[0],))
    return total


@triton.jit(
    do_not_specialize=[
        *("queries", "query_scales", "points", "point_scales", "rows"),
        *("pairs", "width", "row_stride", "columns"),
    ]
)
def measure(
    queries,
    query_scales,
    points,
    point_scales,
    rows,
    keys,
    distances,
    pairs: tl.int64,
    width: tl.int64,
    row_stride: tl.int64,
    columns: tl.int32,
    KIND: tl.constexpr,
    P: tl.constexpr,
    ROOT: tl.constexpr,
    STEPS: tl.constexpr,
    ROOT_STEPS: tl.constexpr,
    LANES: tl.constexpr,
    PAIRS: tl.constexpr,
):
    """`Metric.measure` of each query and its `width` rows, bit for bit. P and so on are `Metric.powers`."""
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    query = pair // width
    row = tl.load(rows + query * row_stride + (pair - query * width), pair < pairs, EMPTY_SLOT)
    live = row != EMPTY_SLOT
    row = tl.where(live, row, 0)
    left, right = queries + query * columns, points + row * columns
    left_scale = tl.load(query_scales + query, live, 0.0) if KIND == COSINE else None
    right_scale = tl.load(point_scales + row, live, 0.0) if KIND == COSINE else None
    if KIND == GENERAL:
        largest = _total(left, right, None, None, live, columns, CHEBYSHEV, LANES)
        log_largest = log2(largest)
        total = _total(left, right, log_largest, double(P), live, columns, KIND, LANES)
    else:
        total = _total(left, right, left_scale, right_scale, live, columns, KIND, LANES)
    if KIND == EUCLIDEAN:
        distance = tl.sqrt(total)
        if queries.dtype.element_ty == tl.float64 or points.dtype.element_ty == tl.float64:
            unsafe = live & ((total < double(SMALL_SQUARES)) | (total > double(LARGE_SQUARES)))
            if tl.max(unsafe.to(tl.int32), 0) > 0:
                gain = tl.where(total > 1.0, double(2.0**-600), double(2.0**600))
                again = _total(left, right, gain, None, unsafe, columns, KIND, LANES)
                distance = tl.where(unsafe, tl.sqrt(again) / gain, distance)
    elif KIND == COSINE:
        distance = tl.minimum(total * 0.5, 2.0)
        distance = tl.where(distance < double(COSINE_FLOOR), 0.0, distance)
        distance = tl.where((left_scale == 0.0) | (right_scale == 0.0), 1.0, distance)
    elif KIND == DOT:
        distance = tl.where(total == 0.0, 0.0, -total)
    elif KIND == GENERAL:  # `formulas.general_from`
        log_total = log2(tl.maximum(total, 1.0))
        growth = log_total * double(ROOT)
        distance = tl.where(growth < 1000.0, largest * exp2(growth), exp2(log_largest + growth))
    else:
        distance = total
    if KIND == GENERAL:
        steps = log_largest * double(STEPS) + log_total * double(ROOT_STEPS)
        key = tl.where(largest == 0.0, -(2**62), tl.floor(steps + 0.5).to(tl.int64))
    else:  # `arithmetic.signed_key`
        bits = tl.abs(distance).to(tl.int64, bitcast=True)
        key = tl.where(bits >= 1 << 52, (bits + (1 << 20)) >> 21 << 21, bits)
        key = tl.where(distance < 0.0, -key, key)
    tl.store(keys + pair, tl.where(live, key, EMPTY_SLOT), pair < pairs)
    tl.store(distances + pair, tl.where(live, distance, INFINITY), pair < pairs)


@triton.jit
def _reach(distance, slack, KIND):
    """`candidates.reach`."""
    if KIND == DOT:
        result = distance + tl.abs(distance) * 2.0**-29 + double(1e-300)
    else:
        result = distance * (tl.cast(slack, tl.float64) + 1.0) + double(1e-320)
        if KIND == COSINE:
            result = tl.sqrt((result + double(COSINE_FLOOR * 2)) * 2.0)
    return result


@triton.jit(
    do_not_specialize=["rows", "bounds", "rest", "bound_stride", "rest_stride", "width", "k", "tie_width"]
)
def rank(
    keys,
    distances,
    rows,
    bounds,
    rest,
    best_keys,
    best_distances,
    best_rows,
    tie_counts,
    tie_rows,
    status,
    bound_stride: tl.int32,
    rest_stride: tl.int32,
    width: tl.int32,
    k: tl.int32,
    tie_width: tl.int32,
    slack,
    limit,
    KIND: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """The rest of `Finish.of_candidates` for one query. A candidate's place is the count of those ahead."""
    query, slot = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    cell, present = query * width + slot, slot < width
    key, row = tl.load(keys + cell, present, EMPTY_SLOT), tl.load(rows + cell, present, EMPTY_SLOT)
    distance = tl.load(distances + cell, present, INFINITY)
    place, first_row, first_of_tie = tl.zeros((WIDTH,), tl.int32), row, slot
    for other in range(width):
        other_key, other_row = tl.load(keys + query * width + other), tl.load(rows + query * width + other)
        earlier = (other_row < row) | ((other_row == row) & (other < slot))  # empty places have one row
        place += ((other_key < key) | ((other_key == key) & earlier)).to(tl.int32)
        leads = (other_key == key) & (other_row < first_row)
        first_row, first_of_tie = tl.where(leads, other_row, first_row), tl.where(leads, other, first_of_tie)
    shown = tl.load(distances + query * width + first_of_tie, present, INFINITY)
    tl.store(best_keys + query * k + place, key, place < k)
    tl.store(best_distances + query * k + place, shown, place < k)
    tl.store(best_rows + query * k + place, row, place < k)
    if tie_width > 0:
        last_key = tl.sum(tl.where(place == k - 1, key, 0), 0)
        tied = key == last_key
        first, count = tl.min(tl.where(tied, place, WIDTH), 0), tl.sum(tied.to(tl.int32), 0)
        tl.store(tie_counts + query, tl.where((first + count == k) | (last_key == EMPTY_SLOT), 0, count))
        tl.store(tie_rows + query * tie_width + (place - first), row, tied & (place - first < tie_width))
    last = tl.minimum(tl.min(tl.where(place == k - 1, shown, INFINITY), 0), tl.cast(limit, tl.float64))
    proved = tl.load(rest + query * rest_stride) > tl.minimum(_reach(last, slack, KIND), double(1e308))
    sound = tl.load(bounds + query * bound_stride + slot, present, 0.0) <= _reach(distance, slack, KIND)
    verdict = tl.where(tl.min(sound.to(tl.int32), 0) == 0, 2, tl.where(proved, 0, 1))  # a `Status`
    tl.store(status + query, verdict.to(tl.int8))
