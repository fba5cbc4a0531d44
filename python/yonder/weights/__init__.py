"""Sends numbered versions of a model's weights from any sharding to any other.

Each rank of the trainer has a `Publisher`, and each process that reads the weights has a
`Subscriber`. This package needs NumPy. docs/weights.md is its guide.

Both sides say what they hold with a `state_dict`, which maps each tensor's name to one of these:

- A tensor, or an array of NumPy or CuPy, which stands for the whole tensor.
- A DTensor, which stands for this rank's part.
- A `Shard`, or a list of them, for parts that you describe yourself.
"""

from yonder.weights._publisher import Publisher
from yonder.weights._shards import Shard
from yonder.weights._subscriber import MixedError, Snapshot, Subscriber

__all__ = ["MixedError", "Publisher", "Shard", "Snapshot", "Subscriber"]

# Pickles name these, so they must not depend on the private modules.
MixedError.__module__ = Shard.__module__ = __name__
