"""Runs ucx_perftest on loopback."""

import csv
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60
PIECES_IN_FLIGHT = 128
LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "1m", "UCX_TCP_RX_SEG_SIZE": "1m"}

# The settings to try for each memory and path. The fastest one counts.
TUNINGS: dict[tuple[str, str], list[dict[str, str]]] = {
    ("host", "tcp"): [{"UCX_TLS": "tcp", **LARGE_SEGMENTS}, {"UCX_TLS": "tcp"}],
    ("host", "local"): [{"UCX_TLS": "posix,tcp"}, {}],
    ("cuda", "tcp"): [{"UCX_TLS": "tcp,cuda_copy", **LARGE_SEGMENTS}],
    ("cuda", "local"): [{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on", **LARGE_SEGMENTS}],
}


class UcxError(Exception):
    pass


def confine_to_loopback() -> None:
    """Moves this process into a network namespace that has only a loopback interface.

    ucx_perftest's server listens on every interface, and has no option against that.
    """
    new_network, new_user = 0x40000000, 0x10000000
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(new_network | (new_user if user else 0)) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def version(perftest: Path) -> str:
    info = perftest.with_name("ucx_info")
    if not info.exists():
        return "unknown"
    return subprocess.check_output([info, "-v"], text=True).partition("\n")[0].split()[-1]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_pair(perftest: Path, arguments: list[str], tuning: Mapping[str, str]) -> dict[str, str]:
    """The final line of figures, by column name."""
    environment = {**os.environ, "UCX_NET_DEVICES": "lo", **tuning}
    server_command = [str(perftest), "-p", str(free_port()), *arguments]
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with subprocess.Popen(server_command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while True:
                time.sleep(0.1)
                client = subprocess.run(
                    [*server_command, "-f", "-v", "127.0.0.1"],
                    env=environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    timeout=max(deadline - time.monotonic(), 0),
                    check=False,
                )
                if "Connection refused" not in client.stdout or server.poll() is not None:
                    break
        except subprocess.TimeoutExpired:
            raise UcxError(f"no result in {TIMEOUT_SECONDS} s") from None
        finally:
            server.kill()
    table = [line for line in client.stdout.splitlines() if line.count(",") == 7]
    if client.returncode != 0 or len(table) < 2:
        raise UcxError(client.stdout.strip() or f"exit status {client.returncode}")
    return list(csv.DictReader(table))[-1]


def measure(
    perftest: Path, operation: str, memory: str, path: str, piece: int, scattered: bool
) -> dict[str, Any]:
    """The best time for one piece. ucx_perftest always reuses one buffer of that size."""
    is_latency = not scattered and piece <= 4096
    test = "ucp_get" if operation == "read" else "ucp_put_lat" if is_latency else "ucp_put_bw"
    iterations = max(8, min(20_000 if scattered else 5_000, 2**30 // piece))
    arguments = [
        *("-t", test, "-m", memory, "-s", str(piece)),
        *("-n", str(iterations), "-w", str(max(2, iterations // 10))),
        *("-O", str(PIECES_IN_FLIGHT if scattered else 1)),
    ]
    results: list[dict[str, Any]] = []
    for tuning in TUNINGS[memory, path]:
        figures = run_pair(perftest, arguments, tuning)
        mean, median = float(figures["overall_lat"]), float(figures["50.0_percentile_lat"])
        if test == "ucp_put_lat":
            # It reports half a round trip, and a write is done only once it is confirmed.
            piece_us = 2 * median
        elif scattered or test == "ucp_put_bw":
            # Their median is the time to post. Only the mean includes the final flush.
            piece_us = mean
        else:
            piece_us = min(median, mean)
        piece_us = max(piece_us, 0.001)  # Its last printed digit.
        results.append(
            {
                "piece_us": piece_us,
                "gb_per_s": piece / piece_us / 1000,
                "arguments": arguments,
                "environment": tuning,
            }
        )
    return min(results, key=lambda result: float(result["piece_us"]))
