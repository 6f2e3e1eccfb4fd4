"""Scales against NumPy's statistics, and what is left unscaled."""

import numpy as np
import pytest
import torch

from torchknn import KNNClassifier
from torchknn._core.scaling import Scaling

pytestmark = pytest.mark.parametrize("kind", ["standard", "minmax"])


def learnt(rows, kind, **options):
    return Scaling.learn(torch.as_tensor(rows), kind, **options)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int8", "uint8"])
def test_the_statistics_of_the_live_rows(kind, dtype):
    generator = torch.Generator().manual_seed(0)
    rows = (torch.rand(50_000, 6, generator=generator) * 100).to(getattr(torch, dtype))
    live = torch.rand(len(rows), generator=generator) < 0.5
    live[:25_000] = False
    values, scaling = rows[live].double().numpy(), learnt(rows, kind, live=live)
    expected = (values.mean(0), values.std(0)) if kind == "standard" else (values.min(0), np.ptp(values, 0))
    np.testing.assert_allclose(torch.stack(scaling[1:]), expected, rtol=1e-12)
    assert scaling.same_as(learnt(rows[live].flip(0), kind))
    assert not scaling.same_as(learnt(rows[live] // 2, kind))


@pytest.mark.parametrize("size", [1e-30, 1, -1, 1e30])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_noise_is_not_scaled_up(kind, size, dtype):
    value = dtype(0.3 * size)
    noisy = np.nextafter(value, dtype(1))
    model = KNNClassifier(1, scale=kind).fit(dtype([[0, value], [10, noisy]]), [0, 1])
    assert model.predict(dtype([[1, noisy]])).tolist() == [0]


@pytest.mark.parametrize(
    "column",
    [[1e-20, 3e-20], [1e15, 1e15 + 1], [1, 1 + 1e-13], np.float32([2**23, 2**23 + 1]), np.float16([1, 1.01])],
)
def test_small_differences_that_are_data_still_scale(kind, column):
    rows = np.stack([np.array([0, 10], np.asarray(column).dtype), column], 1)
    assert KNNClassifier(1, scale=kind).fit(rows, [0, 1]).predict([[1, float(column[1])]]).tolist() == [1]


def test_chosen_and_constant_columns_are_left_as_they_are(kind):
    rows = torch.tensor([[0.0, 1, 7, 0], [0, 0, 7, 20], [1, 0, 7, 40]])
    scaled = learnt(rows, kind, unscaled=[0, 1]).rows(rows)
    assert scaled[:, :3].tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert torch.equal(scaled[:, 3], learnt(rows, kind).rows(rows)[:, 3])


def test_a_scaling_made_in_inference_mode_passes_gradients(kind):
    with torch.inference_mode():
        scaling = Scaling.learn(torch.tensor([[0.0], [4.0]]), kind)
    values = torch.ones(1, 1, requires_grad=True)
    scaling(values).sum().backward()
    assert values.grad.item() == {"minmax": 0.25, "standard": 0.5}[kind]
