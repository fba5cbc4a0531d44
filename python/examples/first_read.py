"""One process exposes four numbers, and a second process reads them."""

import multiprocessing
from array import array

import yonder


def read_numbers(address: str) -> None:
    with yonder.Context() as context:
        peer = context.connect(address)
        remote = peer.open("numbers")

        copy = array("i", [0, 0, 0, 0])
        transfer = remote.read(copy)
        transfer.wait()
        print("data:", copy.tolist())
        print("path:", transfer.path)


if __name__ == "__main__":
    with yonder.Context(listen="127.0.0.1:0") as owner:
        numbers = array("i", [0, 1, 2, 3])
        owner.expose("numbers", numbers)

        spawn = multiprocessing.get_context("spawn")
        reader = spawn.Process(target=read_numbers, args=(owner.address,))
        reader.start()
        reader.join()
    raise SystemExit(reader.exitcode)
