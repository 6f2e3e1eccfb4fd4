"""The Triton kernel that fuses a screen's totals with their reduction, so no tile of them reaches memory."""

import triton
import triton.language as tl

DOT = tl.constexpr(0)
SQUARES = tl.constexpr(1)
SUM = tl.constexpr(2)
MAX = tl.constexpr(3)
POWERS = tl.constexpr(4)


@triton.jit(do_not_specialize=["count", "groups", "members"])
def least_two(  # type: ignore[no-untyped-def]
    queries,
    rows,
    norms,
    least_out,
    leader_out,
    rest_out,
    count,
    groups,
    members,
    columns,
    query_stride,
    row_stride,
    p,
    TOTAL: tl.constexpr,
    QUERIES: tl.constexpr,
    GROUPS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """For QUERIES queries and GROUPS groups: the least total, whose it is, and the least of the rest.

    Member m of group g is row m * groups + g, so the loop over members is elementwise: no value crosses
    between threads. DOT takes row-major float16, the others column-major float32; a stride is the long one.
    """
    # A flat grid, queries fastest: programs that run together share their rows, and no axis has a low limit.
    query_blocks = tl.cdiv(count, QUERIES)
    # Offsets are 64-bit from here on; rows x columns passes 2^31 at ordinary sizes.
    query = (tl.program_id(0) % query_blocks).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    group = (tl.program_id(0) // query_blocks).to(tl.int64) * GROUPS + tl.arange(0, GROUPS)
    # Lanes past an edge repeat the last point, and are not stored.
    own, row = tl.minimum(query, count - 1), tl.minimum(group, groups - 1)
    least = tl.full((QUERIES, GROUPS), float("inf"), tl.float32)
    rest = tl.full((QUERIES, GROUPS), float("inf"), tl.float32)
    leader = tl.zeros((QUERIES, GROUPS), tl.int32)
    for member in range(members):
        total = tl.zeros((QUERIES, GROUPS), tl.float32)
        if TOTAL == DOT:
            for first in range(0, columns, COLUMNS):
                column = first + tl.arange(0, COLUMNS)
                present = column < columns
                left = tl.load(queries + own[:, None] * query_stride + column[None, :], present[None, :], 0.0)
                right = tl.load(rows + row[None, :] * row_stride + column[:, None], present[:, None], 0.0)
                total = tl.dot(left, right, total)  # float16 inputs: TF32 does not apply
            total = tl.load(norms + row)[None, :] - 2.0 * total
        else:
            query_values, row_values = queries + own, rows + row
            for _ in range(columns):
                size = tl.abs(tl.load(query_values)[:, None] - tl.load(row_values)[None, :])
                if TOTAL == SQUARES:
                    total += size * size
                elif TOTAL == SUM:
                    total += size
                elif TOTAL == MAX:
                    total = tl.maximum(total, size)
                else:
                    total += tl.where(size > 1e-30, tl.exp2(p * tl.log2(tl.maximum(size, 1e-30))), 0.0)
                query_values += query_stride
                row_values += row_stride
        rest = tl.minimum(rest, tl.maximum(least, total))
        leader = tl.where(total < least, member, leader)
        least = tl.minimum(least, total)
        row += groups
    cell = query[:, None] * groups + group[None, :]
    inside = (query < count)[:, None] & (group < groups)[None, :]
    tl.store(least_out + cell, least, inside)
    tl.store(leader_out + cell, leader.to(tl.uint8), inside)
    tl.store(rest_out + cell, rest, inside)
