"""Bounds from matrix products, for every metric with p=2: |q - x|^2 = |q|^2 + |x|^2 - 2 q.x."""

import math
import os

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.tensor.candidates import Ask

from .coding import Coding
from .tables import TableScreen

_PLACES = (2.0**15, 2.0**4, 2.0**-7, 2.0**-14)
_UNITS = (2.0**15, 2.0**4, 2.0**-7, 2.0**-18)


class HalfProducts(TableScreen):
    """Float16 codes (see `coding`), on tensor cores where there are any.

    Half of a row's term rides in four spare columns, as digits that float16 holds, rounded down. Against a
    query's negated code and the digits' place values, one product gives the table, with nothing to add.
    """

    efforts: tuple[int, ...] = (1, 8)
    terms_per_call = 1 << 31

    def __init__(self, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        self.coding = Coding.of(points, metric)
        self.pair_bytes, self.value_bytes = (8, 16) if points.rows.is_cpu else (4, 4)
        self.codes, terms = self._encode(points)
        left = (terms.double() / 2 - _UNITS[-1]).clamp_(max=2.0**26 - 1)
        for column, (place, unit) in enumerate(zip(_PLACES, _UNITS, strict=True), self.columns):
            digit = (left / unit).trunc_()  # under 2^11 in size
            self.codes[:, column] = digit * (unit / place)
            left.sub_(digit, alpha=unit)
        self.codes[:, self.columns].masked_fill_(terms < -(2.0**26), -math.inf)

    def prepare(self, queries: Points) -> tuple[Tensor, Tensor]:
        codes, terms = self._encode(queries)
        codes.neg_()
        for column, place in enumerate(_PLACES, self.columns):
            codes[:, column].fill_(place)
        return codes, terms.double()[:, None]

    def table(self, prepared: tuple[Tensor, Tensor], places: slice, ask: Ask) -> Tensor:
        return products(prepared[0], self.codes[places])

    def bounds(self, values: Tensor, prepared: tuple[Tensor, Tensor]) -> Tensor:
        return self.coding.bounds(torch.add(prepared[1], values, alpha=2))

    def _encode(self, points: Points) -> tuple[Tensor, Tensor]:
        """The codes, padded with zeros to the multiple of 8 columns that tensor cores need, and the terms."""
        shape = len(points.rows), math.ceil((self.columns + len(_PLACES)) / 8) * 8
        codes = torch.empty(shape, dtype=torch.float16, device=points.rows.device)
        codes[:, self.columns :].zero_()
        return codes, self.coding.encode(points, codes[:, : self.columns])


class DoubleProducts(TableScreen):
    """Float64 products: for `dot`, and for tight clusters far apart, which float16 cannot tell apart.

    The errors of centring and of the sums come to under (columns + 64) / 2^50 of |q|^2 + |x|^2, or under
    `dot` of the sum of the products' sizes. It stores nothing: each tile of rows is read as it comes.
    """

    value_bytes = 16
    terms_per_call = 1 << 31

    def prepare(self, queries: Points) -> Tensor:
        return queries.coordinates()

    def table(self, prepared: Tensor, places: slice, ask: Ask) -> Tensor:
        rows = self.batches(places, prepared.shape[0], ask).coordinates()
        queries, error = prepared.unflatten(0, (rows.shape[0], -1)), (self.columns + 64) * 2.0**-50
        if not self.metric.follows_norm:
            sizes = queries.abs().sum(2, keepdim=True).mul_(-error) * rows.abs().amax(2)[:, None]
            return _subtract_products(sizes, queries, rows, 1).flatten(0, 1)
        some = queries[:, :7].sort(1).values
        centre = some[:, some.shape[1] // 2, None]
        queries, rows = ((side - centre).clamp_(-(2.0**480), 2.0**480) for side in (queries, rows))
        left, right = (side.square().sum(2).mul_(1 - error) for side in (queries, rows))
        return _subtract_products(left[:, :, None] + right[:, None], queries, rows, 2).flatten(0, 1)

    def bounds(self, values: Tensor, prepared: Tensor) -> Tensor:
        if not self.metric.follows_norm:
            return values.clone()
        return (values - 2.0**-1000).clamp_(min=0).sqrt_()  # which covers any underflow


def _subtract_products(table: Tensor, queries: Tensor, rows: Tensor, times: int) -> Tensor:
    if may_multiply(table.device):
        return table.baddbmm_(queries, rows.mT, alpha=-times)
    for left, right in zip(queries.unbind(2), rows.unbind(2), strict=True):
        table.addcmul_(left[:, :, None], right[:, None], value=-times)
    return table


def may_multiply(device: torch.device) -> bool:
    """In deterministic mode, older versions of torch refuse cuBLAS unless its workspace is fixed."""
    return not (
        device.type == "cuda"
        and torch.are_deterministic_algorithms_enabled()
        and torch.__version__ < "2.10"
        and os.environ.get("CUBLAS_WORKSPACE_CONFIG") not in (":4096:8", ":16:8")
    )


def products(queries: Tensor, rows: Tensor) -> Tensor:
    """The dot products of float16 codes, summed in float32 or better whatever torch's settings are."""
    with torch.autocast(queries.device.type, enabled=False):
        if queries.is_cpu:  # here float32 products may be set to round their inputs to bfloat16
            return queries.double() @ rows.double().T
        if _sums_halves_in_float32(queries.device):
            return torch.mm(queries, rows.T, out_dtype=torch.float32)
        return queries.float() @ rows.float().T


def _sums_halves_in_float32(device: torch.device) -> bool:
    """A float32 result keeps cuBLAS from reducing in float16. It needs torch 2.8, and Ampere or later."""
    return (
        "dtype" in torch.ops.aten.mm.overloads()
        and torch.version.hip is None
        and not torch.backends.cuda.matmul.allow_fp16_accumulation
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )
