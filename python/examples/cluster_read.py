"""One host exposes 64 MiB, and another host reads them. Both need the same YONDER_TOKEN."""

import contextlib
import signal
import sys

import yonder

CONTENTS = b"Yonder's payload" * 4 * 1024 * 1024


def own(address: str) -> None:
    with yonder.Context(address, data_ports="7472-7487") as context:
        context.expose("contents", CONTENTS)
        with contextlib.suppress(KeyboardInterrupt):
            print(f"listening on {context.address}", flush=True)
            signal.pause()  # Yonder's threads serve the readers until you press Ctrl-C.


def read(address: str) -> None:
    with yonder.Context() as context:
        copy = bytearray(len(CONTENTS))
        transfer = context.connect(address).open("contents").read(copy)
        transfer.wait()
        if copy != CONTENTS:
            raise SystemExit("the bytes differ")
        print(f"read {len(copy)} bytes: {transfer.path}")


match sys.argv[1:]:
    case ["owner", address]:
        own(address)
    case ["reader", address]:
        read(address)
    case _:
        raise SystemExit("usage: cluster_read.py owner|reader HOST:PORT")
