"""Searching and classifying with rows spread over several GPUs or machines, on `torch.distributed`.

Every call is collective: all the ranks make it, with the same queries, and all get the answer that one
process holding all the rows would give. Bad input on one rank raises on all. Results carry no gradient.
"""

import os
from typing import Any

from ._models.sharded import ShardedClassifier
from ._search.ranks import Ranks
from ._search.sharded_index import ShardedIndex
from ._search.sharded_rows import read_shard

__all__ = ["ShardedClassifier", "ShardedIndex", "load"]


def load(path: str | os.PathLike[str], group: Any = None, *, device: Any = None) -> Any:
    """Open saved shards, on as many ranks as saved them.

    Args:
        path: The folder that `save` was given.
        group: The process group; by default, all the ranks.
        device: Where this rank keeps its rows; by default, the CPU.

    Returns:
        The `ShardedIndex` or `ShardedClassifier`.

    Example:
        >>> from torchknn import distributed
        >>> distributed.ShardedIndex([[0.0], [1.0]]).save("shards")
        >>> distributed.load("shards").search([[0.9]], k=1).indices
        tensor([[1]])
    """
    ranks = Ranks(group, device)
    header, tensors = read_shard(ranks, path)
    kind = ShardedIndex if header["kind"] == "index shard" else ShardedClassifier
    return kind._loaded(ranks, header, tensors, device)
