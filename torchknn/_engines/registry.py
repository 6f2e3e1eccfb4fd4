"""Every engine, by name."""

from .compiled.declarations import SCAN, TREE
from .compiled.screen.declarations import SCREEN
from .sparse.declarations import SPARSE, SPARSE_DIRECT
from .tensor.declarations import DIRECT, TORCH_SCREEN, TRITON

ENGINES = {
    engine.name: engine
    for engine in (DIRECT, SCAN, TREE, SCREEN, TORCH_SCREEN, TRITON, SPARSE, SPARSE_DIRECT)
}
NAMES = ("auto", *ENGINES)
