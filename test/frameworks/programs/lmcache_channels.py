"""Moves pages with LMCache's two NIXL channels."""

import os
import types
from unittest import mock

import numpy
from lmcache.inprocess.v1.transfer_channel.nixl_channel import NixlChannel
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.transfer_channel.impl.nixl_impl import NixlTransferChannelContext
from lmcache.v1.memory_management import MemoryObj
from on_both import report
from owners import PAGE, Owner, pages_of, wait


def start_channel(pages, url="127.0.0.1:21000"):
    memory = {"buffer_ptr": pages.ctypes.data, "buffer_size": pages.nbytes, "align_bytes": PAGE}
    return NixlChannel(device="cpu", role="both", tp_rank=0, peer_init_url=url, **memory), url


def start_context(pages, url="127.0.0.1:21001"):
    memory = L1MemoryDesc(pages.ctypes.data, pages.nbytes, PAGE)
    return NixlTransferChannelContext(memory, url, url), url


def objects_at(*pages):
    """The channel wants nothing of an object but the number of its page."""
    return [mock.Mock(MemoryObj, meta=types.SimpleNamespace(address=page)) for page in pages]


def use_channel():
    ours, theirs = pages_of(1), pages_of(2)
    channel, _ = start_channel(ours, None)
    with Owner(start_channel) as owner:
        channel.lazy_init_peer_connection("user", "owner", owner.card)
        theirs[[9, 4]] = ours[[0, 1]]
        channel.batched_write(objects_at(0, 1), {"receiver_id": "owner", "remote_indexes": [9, 4]})
        channel.batched_read(objects_at(7, 8), {"sender_id": "owner", "remote_indexes": [200, 3]})
        report("write ", numpy.array_equal(owner.pages(), theirs))
        report("read ", numpy.array_equal(ours[7:9], theirs[[200, 3]]))


def use_context():
    ours, theirs = pages_of(1), pages_of(2)
    context, _ = start_context(ours, "127.0.0.1:21002")
    with Owner(start_context) as owner:
        client = context.get_transfer_channel_client(owner.card)
        here, there = (
            context.get_transfer_channel_address([(first * PAGE, 3 * PAGE), (0, 10)])
            for first in (5, 100)
        )
        task = client.submit_read(here, there)
        result = wait(lambda: (found := client.query_read_status(task)).finished and found)
        same = numpy.array_equal(ours[[5, 6, 7, 0]], theirs[[100, 101, 102, 0]])
        report("objects ", result.succeeded_mask, " ", same)
        context.close()


if __name__ == "__main__":
    use_channel()
    use_context()
    # NIXL crashes as it shuts down.
    os._exit(0)
