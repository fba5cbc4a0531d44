"""A model's weights, from any sharding to any other, by version. It needs NumPy."""

from yonder.weights._publisher import Publisher
from yonder.weights._shards import Shard
from yonder.weights._subscriber import MixedError, Snapshot, Subscriber

__all__ = ["MixedError", "Publisher", "Shard", "Snapshot", "Subscriber"]

# Pickles name these, so they must not depend on the private modules.
MixedError.__module__ = Shard.__module__ = __name__
