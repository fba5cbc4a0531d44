"""Every rank reads its row from every rank. MPI only starts the job and passes addresses round.

mpirun -n 4 python all_to_all.py              on one host
mpirun -n 4 python all_to_all.py --cluster    on the address of each host's name
"""

import secrets
import socket
import sys

import numpy
from mpi4py import MPI

import yonder

ROW = 100_000


def main() -> None:
    world = MPI.COMM_WORLD
    host = socket.gethostname() if "--cluster" in sys.argv else "127.0.0.1"
    token = world.bcast(secrets.token_hex())

    ranks = numpy.arange(world.size)
    outgoing = numpy.repeat(1000 * world.rank + ranks, ROW).reshape(world.size, ROW)
    incoming = numpy.zeros_like(outgoing)
    with yonder.Context(f"{host}:0", token=token) as context:
        region = context.expose("rows", outgoing)
        everyone = world.allgather((context.address, region.descriptor))
        reads = [
            context.connect(address).open(descriptor).read(row, world.rank * row.nbytes)
            for row, (address, descriptor) in zip(incoming, everyone, strict=True)
        ]
        for read in reads:
            read.wait()
        # Others may still be reading from this rank.
        world.barrier()

    right = world.allreduce(int((incoming == (1000 * ranks + world.rank)[:, None]).all()))
    if world.rank == 0:
        print(f"{right} of {world.size} ranks got the right rows")
    sys.exit(right != world.size)


if __name__ == "__main__":
    main()
