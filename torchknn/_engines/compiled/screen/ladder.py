"""The screens that can serve a metric, cheapest first. Each next one is tighter and costs more."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchknn._core.metric import Metric
from torchknn._engines.compiled.measure import Rows
from torchknn._engines.sampling import CLAMP, Frame, sample_coordinates
from torchknn._util.threads import even_step, parallel_for

from .axes import AXES, principal_axes
from .codes import ERROR, TERMS, Codes, Coding, encode
from .products import PANEL, Product, available
from .survivors import Screen
from .sweep import FLOAT_ERROR, Bound

_PICOSECONDS = {
    Product.BYTE_DOT: 2.5,
    Product.BYTE_SUM: 5,
    Product.FLOAT_DOT: 9,
    Product.BYTE_MAX: 9,
    Product.FLOAT_SQUARES: 14,
    Product.FLOAT_SUM: 16,
    Product.FLOAT_MAX: 20,
    Product.FLOAT_POWERS: 40,
}
_BYTE_COLUMNS = 60_000
"""Beyond this, a total of bytes could overflow."""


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
    if metric.p == 2:
        products = [Product.BYTE_DOT, Product.FLOAT_DOT, Product.FLOAT_SQUARES]
    elif metric.p == 1:
        products = [Product.BYTE_SUM, Product.FLOAT_SUM]
    elif metric.p <= 8:
        products = [Product.FLOAT_POWERS]
    else:  # no p-norm is below the largest difference, and for large p it is hardly above
        products = [Product.BYTE_MAX, Product.FLOAT_MAX]
    if columns > _BYTE_COLUMNS:
        return [Rung(product) for product in products if product.name.startswith("FLOAT")]
    plain = [Rung(product) for product in products if available(product)]
    return [plain[0]._replace(projected=True), *plain] if metric.p == 2 and columns >= 3 * AXES else plain


def build(rung: Rung, rows: Tensor, metric: Metric, points: Rows, order: np.ndarray) -> Screen | None:
    """The rows `order` coded for a rung; None if it would not pay."""
    coding = _coding(rung, rows, metric)
    if coding is None:
        return None
    codes = Codes.empty(coding, len(order), PANEL)
    panels = even_step(math.ceil(len(order) / PANEL), 1 + 2048 // coding.width, 1 + 32768 // coding.width)
    parallel_for(
        lambda start, stop: encode(coding, points, order, codes, start, stop), len(order), panels * PANEL
    )
    return Screen(coding, _bound(rung.product, coding, codes, metric), codes, order)


def _coding(rung: Rung, rows: Tensor, metric: Metric) -> Coding | None:
    if rung.product in (Product.BYTE_SUM, Product.BYTE_MAX):
        values = sample_coordinates(rows, metric, 512)
        low, high = values.min(0), values.max(0)
        extent = max(float((high - low).max()), 1e-290)
        if extent <= 255 and (values == values.round()).all():  # whole numbers fall on the grid exactly
            return Coding.of(rung.product, np.floor((low + high) / 2) + 0.5, 1.0, 127.5)
        return Coding.of(rung.product, (low + high) / 2, 255 / extent, 127.5)
    if rung.product == Product.FLOAT_POWERS:
        return Coding.of(rung.product, *Frame.of(rows, metric), 2.0**12)
    # Differences of float32 values lose nothing to a large offset, and would lose something to centring.
    centred = rung.product <= Product.FLOAT_DOT or rows.dtype == torch.float64 or metric.unit_length
    frame = Frame.of(rows, metric, centred=centred)
    axes = principal_axes(rows, metric, frame) if rung.projected else None
    return None if rung.projected and axes is None else Coding.of(rung.product, *frame, CLAMP, axes)


def _bound(product: Product, coding: Coding, codes: Codes, metric: Metric) -> Bound:
    if product <= Product.FLOAT_DOT:
        return Bound(2.0, coding.gain, 0.0, 1.0)
    if product >= Product.BYTE_SUM:
        return Bound(1.0, coding.gain, float(codes.terms.reshape(-1, TERMS, PANEL)[:, ERROR].max()), 1.0)
    if product == Product.FLOAT_POWERS:
        return Bound(metric.p, coding.gain, 2.0**-120, 0.0)
    if product == Product.FLOAT_SQUARES:
        return Bound(2.0, coding.gain, 2.0**-50, FLOAT_ERROR * math.sqrt(coding.width))
    return Bound(
        1.0, coding.gain, 2.0**-50, FLOAT_ERROR * (coding.width if product == Product.FLOAT_SUM else 1)
    )


def with_exact_codes(screen: Screen, rows: Rows, queries: Rows) -> Screen:
    """The screen with a tighter bound, if float32 codes hold these rows and queries exactly."""
    exact = (
        Product.FLOAT_SQUARES <= screen.coding.product <= Product.FLOAT_MAX
        and max(rows.itemsize, queries.itemsize) <= 4
        and not rows.cosine
    )
    return screen._replace(bound=screen.bound._replace(error_share=0.0)) if exact else screen
