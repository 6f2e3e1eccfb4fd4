"""`load`: a saved model or index, whichever the file holds."""

import os
from typing import Any

from torchknn._search.index import NeighborIndex
from torchknn._search.options import SearchOptions
from torchknn._util import tensor_file
from torchknn._util.devices import check_device
from torchknn._util.errors import InputError

from .classifier import KNNClassifier
from .regressor import KNNRegressor

MODELS = {model.kind: model for model in (KNNClassifier, KNNRegressor)}


def load(path: str | os.PathLike[str], device: Any = None) -> Any:
    """Open what `save` wrote, in this version of torchknn or an earlier one. No code in the file is run.

    Args:
        path: The file.
        device: Where to keep the rows; by default, the CPU.

    Returns:
        The `KNNClassifier`, `KNNRegressor` or `NeighborIndex`.

    Example:
        >>> import torchknn
        >>> torchknn.KNNClassifier(k=1).fit([[0.0], [1.0]], ["a", "b"]).save("model.knn")
        >>> torchknn.load("model.knn").predict([[0.9]]).tolist()
        ['b']
    """
    target = check_device("cpu" if device is None else device)
    header, tensors = tensor_file.read(path)
    kind = str(header.get("kind"))
    if kind.endswith(" shard"):
        raise InputError(f"{path} is one rank's shard; open its folder with torchknn.distributed.load")
    try:
        if kind == "index":
            index = object.__new__(NeighborIndex)
            index.__setstate__(
                {"header": header, "tensors": tensors, "attributes": SearchOptions()._asdict()}
            )
            return index.to(target)
        model = MODELS[kind](device=device)
        model._restore(header, tensors, target)
        model.metadata = header["metadata"]
        model._fitted()
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return model
