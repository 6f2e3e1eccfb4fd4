"""The screen for p=2, cosine and `dot`: float16 products on tensor cores."""

import math

import torch
from torch import Tensor

from torchknn._core.metric import Metric, Points
from torchknn._engines.tensor.bounds import coding
from torchknn._engines.tensor.candidates import Ask

from . import trust
from .screen import Coded, FusedScreen, Scale
from .tiling import Tiling, products_tiling


class FusedProducts(FusedScreen):
    """The bound of `bounds.coding`."""

    dtype, power = torch.float16, 2

    def __init__(self, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        centre, gain, length, error, signed, _ = coding.Coding.of(points, metric)
        self.settings = {"centre": centre, "exponent": int(math.log2(gain)), "clamp": coding.CLAMP}
        self.settings |= {"length": length, "error": error, "SIGNED": signed}
        self.rows = self.encode(points, self.tiling(1).tile, strided=True, query=False)

    def tiling(self, queries: int, depth: int = 0) -> Tiling:
        return products_tiling(self.device, self.columns, queries, depth)

    def scale(self, queries: Points) -> Scale:
        return Scale((1 - 2.0**-20) / (1 + coding.SPLIT))

    def least(self, queries: Coded, terms: Tensor, out: Tensor, ask: Ask, tiling: Tiling) -> None:
        (count, tiles, depth), columns = out.shape, queries.codes.shape[1]
        blocks = math.ceil(count / tiling.queries)
        run = min(32, max(2, blocks * tiles // 2048)) if columns == tiling.step else 1  # 2 proves the loop
        trust.launch(
            "bound_kernels.least_products",
            blocks * math.ceil(tiles / run),
            self.device,
            queries=queries.codes,
            query_terms=queries.terms,
            rows=self.rows.codes,
            row_terms=terms,
            out=out,
            count=count,
            tiles=tiles,
            run=run,
            depth=depth,
            columns=columns,
            QUERIES=tiling.queries,
            TILE=tiling.tile,
            STEP=tiling.step,
            RESIDENT=columns == tiling.step,
            DEPTH=tiling.depth,
            SIGNED=self.settings["SIGNED"],
            num_warps=tiling.warps,
            num_stages=tiling.stages,
            enable_fp_fusion=True,
        )
