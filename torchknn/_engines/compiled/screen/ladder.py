"""The screens that can serve a metric, cheapest first. Each next one is tighter and costs more."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Kind, Metric
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.sampling import CLAMP, Frame, sample

from . import whole
from .axes import principal_axes
from .bounds import FLOAT_ERROR, Bound
from .byte_products import PAIRS, ROW_LIMIT
from .codes import ERROR, Codes, Coding
from .costs import AXES
from .encoding import encode_rows
from .panels import PANEL
from .products import IN_BYTES, Product, available
from .state import Screen

_PICOSECONDS = {
    Product.BYTE_DOT: 3 if PAIRS else 2.5,
    Product.BYTE_SUM: 5,
    Product.FLOAT_DOT: 9,
    Product.BYTE_MAX: 9,
    Product.FLOAT_SQUARES: 14,
    Product.FLOAT_SUM: 16,
    Product.FLOAT_MAX: 20,
    Product.FLOAT_POWERS: 40,
}
_BYTE_COLUMNS = 60_000
"""Beyond this, a total of bytes could pass 2^31, or a sum of differences 2^24."""
_GRID_LIMIT = 127
_WIDE = 1024


class Rung(NamedTuple):
    """A kind of screen."""

    product: Product
    projected: bool = False

    def nanoseconds(self, columns: int) -> float:
        """About how long a core takes to sweep one pair."""
        widest = 0.04 + (AXES if self.projected else columns) * _PICOSECONDS[self.product] / 1000
        return widest if PANEL == 64 else 2 * widest


def rungs(metric: Metric, columns: int) -> list[Rung]:
    """The ladder for a metric on this CPU."""
    if metric.kind == Kind.DOT:
        products = [Product.BYTE_DOT, Product.FLOAT_DOT]
    elif metric.p == 2:
        products = [Product.BYTE_DOT, Product.FLOAT_DOT, Product.FLOAT_SQUARES]
    elif metric.p == 1:
        products = [Product.BYTE_SUM, Product.FLOAT_SUM]
    elif metric.p <= 8:
        products = [Product.FLOAT_POWERS]
    else:  # no p-norm is below the largest difference, and for large p it is hardly above
        products = [Product.BYTE_MAX, Product.FLOAT_MAX]
    if columns > _BYTE_COLUMNS:
        return [Rung(product) for product in products if product not in IN_BYTES]
    plain = [Rung(product) for product in products if available(product)]
    projects = metric.p == 2 and metric.follows_norm and columns >= 3 * AXES
    return [plain[0]._replace(projected=True), *plain] if projects else plain


def coding_for(rung: Rung, rows: Tensor, metric: Metric) -> Coding | None:
    """How a rung codes these rows; None if it would not pay."""
    product, inner, all_rows = rung.product, metric.kind == Kind.DOT, rows
    if rows.shape[1] > _WIDE:  # fewer rows are sampled, so that the sample stays small
        rows = rows[:: math.ceil(len(rows) / max(7, 512 * _WIDE // rows.shape[1]))]
    if product >= Product.BYTE_SUM:
        return _grid(product, rows, metric)
    if product == Product.FLOAT_POWERS:
        return Coding.of(product, *Frame.of(rows, metric), 2.0**12)
    if rung == Rung(Product.BYTE_DOT) and metric.kind in whole.KINDS:
        centre = _whole_centre(sample(rows, 128), ROW_LIMIT, centred=metric.kind == Kind.EUCLIDEAN)
        if centre is not None:
            return Coding.of(product, centre, 1.0, CLAMP, whole=ROW_LIMIT, inner=inner)
    # Differences of float32 values lose nothing to a large offset, and would lose something to centring.
    centred = product <= Product.FLOAT_DOT or rows.dtype == torch.float64 or metric.unit_length
    frame = Frame.of(rows, metric, centred=centred)
    axes = principal_axes(all_rows, metric, frame) if rung.projected else None
    return (
        None if rung.projected and axes is None else Coding.of(product, *frame, CLAMP, inner=inner, axes=axes)
    )


def build(coding: Coding, metric: Metric, rows: Rows, order: np.ndarray, present: np.ndarray) -> Screen:
    """The rows `order`, coded."""
    codes = encode_rows(coding, rows, order)
    return Screen(coding, _bound(coding, codes, metric), codes, order, present)


def with_exact_codes(screen: Screen, rows: Rows, queries: Rows) -> Screen:
    """The screen with a tighter bound, if float32 codes hold these rows and queries exactly."""
    exact = (
        Product.FLOAT_SQUARES <= screen.coding.product <= Product.FLOAT_MAX
        and max(rows.itemsize, queries.itemsize) <= 4
        and not rows.cosine
    )
    return screen._replace(bound=screen.bound._replace(error_share=0.0)) if exact else screen


def _grid(product: Product, rows: Tensor, metric: Metric) -> Coding:
    values = sample(rows, 512)
    if (centre := _whole_centre(values, _GRID_LIMIT, centred=True)) is not None:
        return Coding.of(product, centre, 1.0, _GRID_LIMIT, whole=_GRID_LIMIT * (metric.kind in whole.KINDS))
    low, high = _ends(values)
    extent = max(float((high - low).max()), 1e-290)
    return Coding.of(product, (low + high) / 2, 2 * _GRID_LIMIT / extent, _GRID_LIMIT)


def _whole_centre(values: np.ndarray, limit: int, *, centred: bool) -> np.ndarray | None:
    """A whole centre that puts a sample of whole numbers from -limit - 1 to limit; None if there is none."""
    if values.dtype.kind == "f" and not all((part == np.rint(part)).all() for part in (values[0], values)):
        return None
    low, high = _ends(values)
    centre = np.ceil(low / 2 + high / 2) * centred
    return centre if (high - centre).max() <= limit and (centre - low).max() <= limit + 1 else None


def _ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.min(0).astype(np.float64), values.max(0).astype(np.float64)


def _bound(coding: Coding, codes: Codes, metric: Metric) -> Bound:
    product = coding.product
    if coding.inner:  # a measured product and a query's shift are each off by a share of |q| |centre|
        centre = float(np.abs(coding.centre * coding.gain).sum())
        return Bound(1.0, centre * (coding.width + 64) * 2.0**-50, 1.0)
    if product <= Product.FLOAT_DOT:
        return Bound(2.0, 0.0, 1.0)
    if product >= Product.BYTE_SUM:
        return Bound(1.0, float(codes.term(ERROR).max()), 1.0)
    if product == Product.FLOAT_POWERS:
        return Bound(metric.p, 2.0**-120, 0.0)
    if product == Product.FLOAT_SQUARES:
        return Bound(2.0, 2.0**-50, FLOAT_ERROR * math.sqrt(coding.width))
    return Bound(1.0, 2.0**-50, FLOAT_ERROR * (coding.width if product == Product.FLOAT_SUM else 1))
