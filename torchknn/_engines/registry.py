"""Every engine, by name."""

from .compiled.cells.declarations import CELLS
from .compiled.declarations import SCAN, TREE
from .compiled.screen.declarations import SCREEN
from .sparse.declarations import SPARSE, SPARSE_DIRECT
from .tensor.declarations import CUDA_SCREEN, DIRECT, TORCH_SCREEN, TORCH_TREE, TRITON

ENGINES = {
    engine.name: engine
    for engine in (
        DIRECT,
        SCAN,
        TREE,
        SCREEN,
        CELLS,
        TORCH_TREE,
        TORCH_SCREEN,
        CUDA_SCREEN,
        TRITON,
        SPARSE,
        SPARSE_DIRECT,
    )
}
NAMES = ("auto", *ENGINES)
