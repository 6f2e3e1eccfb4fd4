"""Finding a threshold that passes about k of some float32 values, by bisection."""

import torch

from torchknn._engines.compiled.codegen.simd import Memory, Value, Variable, constant, loop, while_

WIDTH = 16


def kth_least(values: Memory, size: Value, k: Value) -> Value:
    """A value that k of these do not exceed, and seldom many more; infinite if fewer are finite.

    `size` is a multiple of WIDTH.
    """
    least, most = (Variable(constant(end, torch.float32, WIDTH)) for end in (torch.inf, -torch.inf))
    count, steps = (Variable(constant(start, torch.int64)) for start in (0, 12))
    with loop(0, size, WIDTH) as place:
        some = values.load(place, WIDTH)
        least.value = least.value.minimum(some)
        most.value = most.value.maximum(some.where(some < torch.inf, -torch.inf))
        count.value = count.value + (some < torch.inf).count()
    low, high = Variable(least.value.fold(Value.minimum)), Variable(most.value.fold(Value.maximum))
    with while_(lambda: (count.value > k + (k >> 3)) & (steps.value > 0)):
        middle, within = low.value * 0.625 + high.value * 0.375, Variable(constant(0, torch.int64))
        with loop(0, size, WIDTH) as place:
            within.value = within.value + (values.load(place, WIDTH) <= middle).count()
        enough = within.value >= k
        low.value, high.value = low.value.where(enough, middle), middle.where(enough, high.value)
        count.value, steps.value = within.value.where(enough, count.value), steps.value - 1
    return high.value.where(count.value >= k, torch.inf)
