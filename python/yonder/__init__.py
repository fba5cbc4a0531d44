"""One-sided access to another process's GPU or host memory."""

from yonder._batches import Batch, Table
from yonder._context import Access, Context
from yonder._core import version as __version__
from yonder._errors import (
    AccessError,
    ArgumentError,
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
    DeadlineError,
    Descriptor,
    Error,
    NotFoundError,
    PeerError,
):
    _kind.__module__ = __name__
Descriptor.from_bytes.__module__ = __name__
