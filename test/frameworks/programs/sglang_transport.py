"""Writes pages with the NixlTransport of SGLang's prefill and decode."""

import os
import types
from unittest import mock

import numpy
from on_both import report
from owners import PAGE, PAGES, Owner, pages_of, wait
from sglang.srt.disaggregation.nixl import transport as module
from sglang.srt.disaggregation.transport.base import Status

HOST = -1


def start(pages):
    # Only a running server would tell it its device.
    with mock.patch.object(module, "get_device", lambda: types.SimpleNamespace(device="cpu")):
        transport = module.NixlTransport.create(
            backend="UCX", backend_params={}, num_threads=2, gpu_id=0, init_timeout_s=60
        )
    transport.register("kv", pages.ctypes.data, pages.nbytes, HOST)
    card = {"agent_name": transport.agent_name, "metadata": transport.agent_metadata}
    return transport, card | {"bases": {"kv": pages.ctypes.data}, "devices": {"kv": HOST}}


def main():
    ours, expected = pages_of(1), pages_of(2)
    transport, _ = start(ours)

    def outcome(handle):
        wait(lambda: transport.status(handle).status is not Status.PENDING)
        return transport.status(handle).status.name

    def write_halves(remote, sources, targets):
        (handle,) = transport.write_prepared(
            src_layout="halves",
            src_indices=numpy.array(sources, "int32"),
            remote=remote,
            dst_layout="halves",
            dst_indices=numpy.array(targets, "int32"),
        )
        expected[targets, : PAGE // 2] = ours[sources, : PAGE // 2]
        return outcome(handle)

    halves = [module.StridedRun(key="kv", offset=0, length=PAGE // 2, stride=PAGE, count=PAGES)]
    transport.prepare(None, "halves", halves)
    with Owner(start) as owner:
        remote = transport.import_registration(**owner.card)
        transport.prepare(remote, "halves", halves)
        report(
            "strided ", transport.supports_strided_runs, " ", write_halves(remote, [3, 9], [7, 0])
        )
        ranges = numpy.array([[0, 5 * PAGE, 100], [PAGE, 6 * PAGE, PAGE]], "uint64")
        expected[5, :100], expected[6] = ours[0, :100], ours[1]
        report("ranges ", outcome(transport.write(remote, "kv", "kv", ranges)))
        transport.unload(remote)
        report("loaded ", transport.is_loaded(remote))
        transport.reload(remote)
        report("reloaded ", write_halves(remote, [200], [100]))
        report("bytes ", numpy.array_equal(owner.pages(), expected))
    report("dead ", write_halves(remote, [1], [1]))
    transport.close()


if __name__ == "__main__":
    main()
    # NIXL crashes as it shuts down.
    os._exit(0)
