"""Many pieces that move as one transfer, and prepared tables to pick them from."""

import threading
from collections.abc import Callable
from typing import Any

from yonder import _core
from yonder._arrays import (
    INDEX_INTEGERS,
    resolve,
    resolve_contiguous,
    resolve_numbers,
    resolve_records,
    unsigned,
)
from yonder._core import Array
from yonder._errors import ArgumentError
from yonder._local_arrays import LocalArrays
from yonder._memory import call_with_kept_registration
from yonder._regions import RemoteArray, RemoteRegion


def _whole(remote: RemoteArray) -> RemoteRegion:
    if not isinstance(remote, RemoteRegion):
        raise ArgumentError(
            f"this call counts in bytes, so it takes a whole region, not {remote!r}"
        )
    return remote


class _Holder:
    """Holds local arrays, which a table shares with its batches until either adds another."""

    def __init__(self, shared: LocalArrays | None = None) -> None:
        self._arrays = shared or LocalArrays()
        self._shares_arrays = shared is not None
        self._lock = threading.Lock()

    def _hold(self, local: object, array: Array) -> None:
        if self._shares_arrays:
            self._arrays, self._shares_arrays = self._arrays.copy(), False
        self._arrays.add(local, array)


class Batch(_Holder):
    """A list of pieces that `Peer.read` or `Peer.write` moves as one transfer.

    The pieces may lie in several regions of one peer. You can use a batch any number of times, for
    reads and for writes, and changing it does not affect its running transfers. It keeps its local
    arrays alive. Pieces move in no fixed order, so their destinations should not overlap. Each
    method that adds returns the batch, and `len(batch)` counts the pieces.
    """

    def __init__(self) -> None:
        super().__init__()
        self._core = _core.Batch()

    def _add(
        self,
        add: Callable[..., None],
        remote: RemoteArray,
        local: object,
        array: Array,
        *arguments: object,
    ) -> "Batch":
        region = remote._region
        core = region._opened_core()
        with self._lock:
            if region._keeps_registrations():
                call_with_kept_registration(local, array, add, core, *arguments)
            else:
                add(core, *arguments)
            self._hold(local, array)
        return self

    def add(self, remote: RemoteArray, local: object, offset: int | None = None) -> "Batch":
        """Pairs a region or slice with a local array, under the rules of `RemoteRegion.read`."""
        array = resolve(local, "the local memory")
        there = remote._end_for(array, offset)
        return self._add(self._core.add, remote, local, array, there, array)

    def add_pages(
        self,
        remote: RemoteArray,
        local: object,
        remote_pages: object,
        local_pages: object,
        page_size: int | None = None,
    ) -> "Batch":
        """Pairs page `remote_pages[i]` of a region or slice with page `local_pages[i]` of `local`.

        The page numbers are lists, or arrays or tensors of int32 or int64. By default page `n` is
        `local[n]` or `remote[n]`, and both must have the same dtype and shape. With a `page_size`,
        page `n` is instead that many bytes at the offset `n * page_size`; `remote` must then be a
        whole region, and `local` must be contiguous.
        """
        read = resolve if page_size is None else resolve_contiguous
        array = read(local, "the local memory")
        theirs = resolve_numbers(remote_pages, "remote_pages", INDEX_INTEGERS)
        ours = resolve_numbers(local_pages, "local_pages", INDEX_INTEGERS)
        if page_size is None:
            there = remote._pages_for(array)
            if not (isinstance(remote, RemoteRegion) and there.contiguous and array.contiguous):
                add_rows = self._core.add_rows
                return self._add(add_rows, remote, local, array, there, array, theirs, ours)
            page_size = array.size // max(array.shape[0], 1)
        size = unsigned(page_size, "page_size")
        add_pages = self._core.add_pages
        return self._add(add_pages, _whole(remote), local, array, array, size, theirs, ours)

    def add_pieces(self, remote: RemoteRegion, local: object, pieces: Any) -> "Batch":
        """Adds a piece for each row of `pieces`: a remote offset, a local offset and a size.

        All three are in bytes. `local` must be contiguous.
        """
        array = resolve_contiguous(local, "the local memory")
        numbers = resolve_records(pieces, "pieces", 3)
        return self._add(self._core.add_pieces, _whole(remote), local, array, array, numbers)

    def add_strided(
        self,
        remote: RemoteRegion,
        local: object,
        *,
        size: int,
        count: int,
        remote_stride: int,
        local_stride: int,
        remote_offset: int = 0,
        local_offset: int = 0,
    ) -> "Batch":
        """Adds `count` pieces of `size` bytes that lie at regular distances.

        The first piece starts at the two offsets. Each further piece starts one stride after the
        start of the piece before. All are in bytes, and `local` must be contiguous.
        """
        array = resolve_contiguous(local, "the local memory")
        values = remote_offset, local_offset, size, count, remote_stride, local_stride
        numbers = [unsigned(value, "a size, count, offset or stride") for value in values]
        return self._add(self._core.add_strided, _whole(remote), local, array, array, numbers)

    def clear(self) -> None:
        """Empties the batch, and drops its references to the local arrays."""
        with self._lock:
            self._core.clear()
            self._arrays, self._shares_arrays = LocalArrays(), False

    def __len__(self) -> int:
        """Returns the number of pieces after neighbouring pieces have been merged."""
        with self._lock:
            return self._core.piece_count()

    @property
    def size(self) -> int:
        """The number of bytes that one transfer of this batch moves."""
        with self._lock:
            return self._core.byte_count()


def _strided_run(
    entries: object, size: int | None, count: int | None, stride: int | None, offset: int
) -> Array | None:
    if size is None and count is None and stride is None and offset == 0:
        return None
    if entries is not None or size is None or count is None:
        raise ArgumentError("give either entries, or a size and a count")
    values = offset, size, count, size if stride is None else stride
    offset, size, count, stride = (
        unsigned(value, "a size, count, offset or stride") for value in values
    )
    return Array(offset, "uint8", size, (count,), (min(stride, 2**63 - 1),), True, None, None)


class Table(_Holder):
    """Two numbered lists of entries, remote and local, from which `select` makes batches quickly.

    The entries might be the pages of every layer of two KV caches. The remote entries must all lie
    in one peer's regions. Prepare the table once; each request then gives only two arrays of
    indices. Each list numbers its entries from 0, in the order of adding. Adding does the slow
    work, such as registering memory, so it can block. The table keeps its local arrays alive.
    """

    def __init__(self) -> None:
        super().__init__()
        self._core = _core.Table()

    def add(self, remote: RemoteArray, local: object) -> "Table":
        """Adds each `remote[i]` as a remote entry, and each `local[i]` as a local entry.

        The entries must have the same dtype and shape on both sides, but their numbers may differ.
        """
        array = resolve(local, "the local memory")
        core, there = remote._region._opened_core(), remote._pages_for(array)
        with self._lock:
            self._core.add(core, there, array)
            self._hold(local, array)
        return self

    def add_remote(
        self,
        remote: RemoteArray,
        entries: object = None,
        *,
        size: int | None = None,
        count: int | None = None,
        stride: int | None = None,
        offset: int = 0,
    ) -> "Table":
        """Adds remote entries only. By default, each `remote[i]` becomes an entry.

        For a whole region, you can instead give the entries in bytes, in one of two ways. `entries`
        has a row of an offset and a size for each entry. Or there are `count` entries of `size`
        bytes, which start at `offset` and lie `stride` apart, by default without gaps.
        """
        run = _strided_run(entries, size, count, stride, offset)
        core = (
            remote if run is None and entries is None else _whole(remote)
        )._region._opened_core()
        with self._lock:
            if entries is None:
                self._core.add_remote(core, run or remote._array)
            else:
                self._core.add_remote_entries(core, resolve_records(entries, "entries", 2))
        return self

    def add_local(
        self,
        local: object,
        entries: object = None,
        *,
        size: int | None = None,
        count: int | None = None,
        stride: int | None = None,
        offset: int = 0,
    ) -> "Table":
        """Adds local entries only, which are given as for `add_remote`."""
        run = _strided_run(entries, size, count, stride, offset)
        read = resolve if run is None and entries is None else resolve_contiguous
        array = read(local, "the local memory")
        with self._lock:
            if entries is None:
                self._core.add_local(array, run)
            else:
                self._core.add_local_entries(array, resolve_records(entries, "entries", 2))
            self._hold(local, array)
        return self

    @property
    def remote_count(self) -> int:
        """The number of remote entries, which is the index that the next one will get."""
        with self._lock:
            return self._core.remote_count()

    @property
    def local_count(self) -> int:
        """The number of local entries, which is the index that the next one will get."""
        with self._lock:
            return self._core.local_count()

    def select(self, remote_indices: object, local_indices: object) -> Batch:
        """Returns a batch that pairs the entries `remote_indices[i]` and `local_indices[i]`.

        The indices are arrays, tensors or lists. You may change them once this call has returned.
        """
        dtypes = (*INDEX_INTEGERS, "uint32")
        theirs = resolve_numbers(remote_indices, "remote_indices", dtypes)
        ours = resolve_numbers(local_indices, "local_indices", dtypes)
        batch = Batch.__new__(Batch)
        with self._lock:
            batch._core = self._core.select(theirs, ours)
            _Holder.__init__(batch, self._arrays)
            self._shares_arrays = True
        return batch
