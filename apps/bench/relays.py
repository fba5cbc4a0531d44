"""Times a version's way to one reader and to eight, with and without relays.

Each process has a network namespace, whose link has the same limited rate in both directions. It
fails if eight relays take over 1.5 times as long as one reader.
"""

import argparse
import contextlib
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy

import yonder
from yonder.weights import Publisher, Subscriber

READERS, SAMPLES, TARGET = 8, 3, 1.5
TENSORS, TENSOR_BYTES = 64, 1 << 20
PORT = 7471


def host_of(number: int) -> str:
    return f"192.0.2.{number + 1}"


def limit(device: str, rate: str) -> str:
    return f"tc qdisc add dev {device} root tbf rate {rate} burst 128kb limit 8mb"


def shell(*commands: str) -> None:
    subprocess.run(" && ".join(commands), shell=True, check=True)


def contents(version: int) -> Any:
    return numpy.random.default_rng(version).random((TENSORS, TENSOR_BYTES // 8))


def serve(number: int, rate: str) -> None:
    """Number 0 is the trainer. Each line of input is an order, and gets a line as its answer."""
    shell(
        "ip link set lo up",
        f"ip link add name nic type veth peer name port{number} netns {os.getppid()}",
        f"ip address add {host_of(number)}/24 dev nic",
        "ip link set nic up",
        limit("nic", rate),
    )
    print("null", flush=True)
    sys.stdin.readline()
    whole = contents(0)
    weights = {f"weight.{row}": tensor for row, tensor in enumerate(whole)}
    with yonder.Context(f"{host_of(number)}:{PORT}", provider="tcp", lanes=1) as context:
        publisher, trainer = Publisher(context), f"{host_of(0)}:{PORT}"
        subscribers = {relay: Subscriber(context, trainer, relay=relay) for relay in (False, True)}
        print("null", flush=True)
        for order, version, relay in map(json.loads, sys.stdin):
            if order == "check" and not (whole == contents(version)).all():
                raise SystemExit(f"reader {number} does not have version {version}")
            if order == "pull":
                subscribers[not relay].withdraw()
                subscribers[relay].pull(weights, version)
            if order == "publish":
                publisher.withdraw()
                whole[...] = contents(version)
            now = time.monotonic()
            if order == "publish":
                publisher.publish(weights, version)
            print(now, flush=True)


class Host:
    def __init__(self, number: int, rate: str, stack: contextlib.ExitStack) -> None:
        command = ["unshare", "--net", sys.executable, __file__, f"--rate={rate}"]
        pipe = subprocess.PIPE
        self._process: Any = stack.enter_context(
            subprocess.Popen([*command, f"--serve={number}"], stdin=pipe, stdout=pipe, text=True)
        )
        stack.callback(self._process.kill)
        self.hear()
        shell(f"ip link set port{number} master switch up", limit(f"port{number}", rate))
        while "state UP" not in subprocess.getoutput(f"ip link show port{number}"):
            time.sleep(0.05)
        self.tell()
        self.hear()

    def tell(self, *order: object) -> None:
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def hear(self) -> Any:
        return json.loads(self._process.stdout.readline())


def sent_by_trainer() -> int:
    (port,) = json.loads(
        subprocess.check_output(["ip", "-json", "-stats", "link", "show", "port0"])
    )
    return int(port["stats64"]["rx"]["bytes"])


def measure(trainer: Host, readers: list[Host], relay: bool, versions: range) -> float:
    """Returns the median time from the call to publish until the last reader has the version."""
    times, before = [], sent_by_trainer()
    for version in versions:
        for reader in readers:
            reader.tell("pull", version, relay)
        trainer.tell("publish", version, relay)
        start = trainer.hear()
        times.append(max(reader.hear() for reader in readers) - start)
        for reader in readers:
            reader.tell("check", version, relay)
            reader.hear()
    copies = (sent_by_trainer() - before) / len(versions) / (TENSORS * TENSOR_BYTES)
    median: float = statistics.median(times)
    who = f"{len(readers)} {'relays' if relay else 'plain'}"
    print(f"{who:10} {median:6.2f} s (first {times[0]:.2f}); the trainer sent {copies:.2f} copies")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="200mbit", help="as tc takes it")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve is not None:
        return serve(options.serve, options.rate)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("run this as root of a new network namespace: unshare -rn COMMAND")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ["YONDER_TOKEN"] = secrets.token_hex()
    shell("ip link add name switch type bridge", "ip link set switch up")
    with contextlib.ExitStack() as stack:
        trainer, *readers = (Host(number, options.rate, stack) for number in range(READERS + 1))
        one = measure(trainer, readers[:1], False, range(1, 1 + SAMPLES))
        chain = measure(trainer, readers, True, range(10, 10 + SAMPLES))
        measure(trainer, readers, False, range(20, 21))
    print(f"{READERS} relays take {chain / one:.2f} times as long as one reader")
    if chain > TARGET * one:
        raise SystemExit(f"the target is {TARGET}")


if __name__ == "__main__":
    main()
