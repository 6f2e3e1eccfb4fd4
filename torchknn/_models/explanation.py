"""What a model gives when it is asked for its grounds."""

from typing import NamedTuple

from torch import Tensor

from torchknn._core.labels import Labels


class Explanation(NamedTuple):
    """Predictions with their grounds.

    Attributes:
        predictions: As from `predict`.
        probabilities: (..., classes), as from `predict_proba`. None from a regressor.
        distances, indices: (..., k), as from `kneighbors`. `indices` holds the rows' ids.
        labels: (..., k) labels or targets of the neighbours. Where an index is -1, they mean nothing.

    Example:
        >>> import torchknn
        >>> torchknn.KNNClassifier(k=2).fit([[0.0], [1.0]], ["a", "b"]).explain([[0.9]]).labels.tolist()
        [['b', 'a']]
    """

    predictions: Labels
    probabilities: Tensor | None
    distances: Tensor
    indices: Tensor
    labels: Labels


class Votes(NamedTuple):
    """How the k places were filled, before any weighting.

    Attributes:
        counts: (..., classes) places that each class took, in fractions where they were shared. None from
            a regressor.
        unlisted: (...) further rows at the distance of the k-th neighbour.

    Example:
        >>> import torchknn
        >>> torchknn.KNNRegressor(k=1).fit([[0.0], [0.0], [0.0]], [1, 2, 3]).votes([[1.0]])
        Votes(counts=None, unlisted=tensor([2]))
    """

    counts: Tensor | None
    unlisted: Tensor
