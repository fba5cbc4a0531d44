"""Reads and writes another process's GPU or host memory.

Start with a `Context`. The owner of some memory calls `Context.expose`. Another process calls
`Context.connect`, `Peer.open`, `RemoteRegion.read` and `Transfer.wait`.

- An *array* is a PyTorch tensor or untyped storage, a `Buffer`, a `Pointer`, or any object with the
  buffer protocol, DLPack or the CUDA array interface, such as a NumPy or CuPy array. Yonder uses it
  in place.
- Times are in seconds. When a `timeout` runs out, the operation fails with `DeadlineError`. When a
  `patience` runs out, only the waiting stops; a patience of None never runs out.
- Threads may share every object. Waits release the GIL.
- Yonder reports its failures as an `Error`, whose `code` names the cause.
- Every object with a ``close`` method is a context manager.
"""

from yonder._batches import Batch, Table
from yonder._context import Access, Context
from yonder._core import version as __version__
from yonder._errors import (
    AccessError,
    ArgumentError,
    BadIndexError,
    DeadlineError,
    Error,
    NotFoundError,
    PeerError,
)
from yonder._memory import Buffer, Mapping, Pointer, Registration, available_memory, copy
from yonder._operations import Future, Opening
from yonder._peer import Counters, Notification, Peer
from yonder._regions import Descriptor, Region, Regions, RemoteRegion, RemoteSlice
from yonder._transfers import Path, Times, Transfer

__all__ = [
    "Access",
    "AccessError",
    "ArgumentError",
    "BadIndexError",
    "Batch",
    "Buffer",
    "Context",
    "Counters",
    "DeadlineError",
    "Descriptor",
    "Error",
    "Future",
    "Mapping",
    "NotFoundError",
    "Notification",
    "Opening",
    "Path",
    "Peer",
    "PeerError",
    "Pointer",
    "Region",
    "Regions",
    "Registration",
    "RemoteRegion",
    "RemoteSlice",
    "Table",
    "Times",
    "Transfer",
    "__version__",
    "available_memory",
    "copy",
]

# Pickles name these, so they must not depend on the private modules.
for _kind in (
    AccessError,
    ArgumentError,
    BadIndexError,
    DeadlineError,
    Descriptor,
    Error,
    NotFoundError,
    PeerError,
):
    _kind.__module__ = __name__
Descriptor.from_bytes.__module__ = __name__
