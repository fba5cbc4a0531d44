"""Runs vLLM's servers on the CPU, on Yonder or on NIXL, in a namespace with only loopback."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ucx import LARGE_SEGMENTS

Json = dict[str, Any]

REAL_NIXL = Path(__file__).resolve().with_name("real_nixl")
START_SECONDS = REQUEST_SECONDS = 400
_ports = itertools.count(20000, 10)
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def python_on(library: str, path: str = "local") -> tuple[list[str], dict[str, str]]:
    """Returns a command and an environment in which `import nixl` gives "Yonder" or "NIXL"."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("run this in a network namespace that has only loopback")
    environment = dict(os.environ)
    if library == "Yonder":
        environment |= {"FI_PROVIDER": "tcp"} if path == "tcp" else {}
        return [sys.executable, "-m", "yonder.nixl", sys.executable], environment
    environment["PYTHONPATH"] = f"{REAL_NIXL}:{environment.get('PYTHONPATH', '')}"
    environment |= {"UCX_TLS": "tcp,self", **LARGE_SEGMENTS} if path == "tcp" else {}
    return [sys.executable], environment


class Server:
    """One instance. `more` has further options of its command line."""

    def __init__(self, library: str, path: str, more: Json, ranks: int, log: Path) -> None:
        self.port = next(_ports)
        self._log = log
        python, self._environment = python_on(library, path)
        options = {
            "model": os.environ["YONDER_VLLM_MODEL"],
            "served-model-name": "model",
            "host": "127.0.0.1",
            "port": self.port,
            "dtype": "float32",
            "block-size": 32,
            "kv-cache-memory-bytes": 768 << 20,
            "max-num-seqs": 256,
            "tensor-parallel-size": ranks,
            **more,
        }
        self._command = [*python, "-m", "vllm.entrypoints.openai.api_server", "--enforce-eager"]
        self._command += ["--no-enable-prefix-caching", "--disable-uvicorn-access-log"]
        self._command += [f"--{name}={value}" for name, value in options.items()]
        self._environment |= {
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(self.port + 1),
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
        }
        self.start()

    def start(self) -> None:
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def kill(self) -> None:
        """Ends it and its workers without warning."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def await_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), self.open("health"):
                return
            time.sleep(0.2)
        raise RuntimeError(f"vLLM did not start:\n{self.log()[-8000:]}")

    def open(self, route: str, body: Json | None = None, timeout: float = REQUEST_SECONDS) -> Any:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{route}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        return _opener.open(request, timeout=timeout)

    def request(self, prompt: list[int], tokens: int, cache: Json | None, **more: Any) -> Any:
        body = {"model": "model", "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True, "kv_transfer_params": cache}
        return self.open("v1/completions", body | more)

    def prefill(self, prompt: list[int], **more: Any) -> Json:
        """Returns what a decoder needs to get the prompt's cache."""
        with self.request(prompt, 1, {"do_remote_decode": True}, **more) as answer:
            cache: Json = json.load(answer)["kv_transfer_params"]
        return cache

    def decode(self, prompt: list[int], cache: Json | None, tokens: int, **more: Any) -> list[int]:
        with self.request(prompt, tokens, cache, **more) as answer:
            decoded: list[int] = json.load(answer)["choices"][0]["token_ids"]
        return decoded

    def metric(self, name: str) -> float:
        """Returns the sum of one of vLLM's metrics over its labels."""
        with self.open("metrics") as answer:
            return sum_of(answer.read().decode(), f"vllm:{name}")


def sum_of(metrics: str, name: str) -> float:
    """`name` may be followed by the start of its labels."""
    values = re.findall(rf"^{re.escape(name)}(?:\b|(?<=\W))\S* (\S+)$", metrics, re.MULTILINE)
    if not values:
        raise LookupError(f"there is no metric {name}")
    return sum(map(float, values))


@contextlib.contextmanager
def running_pair(
    library: str, path: str, connector: str = "NixlConnector", decoder_ranks: int = 1, **extra: int
) -> Iterator[tuple[Server, Server]]:
    """Gives a prefiller and a decoder. `extra` has further settings of the connector."""
    # The servers have sessions of their own, so a time limit would otherwise leave them running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        logs, servers = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for role, ranks in (("kv_producer", 1), ("kv_consumer", decoder_ranks)):
            transfer: Json = {"kv_connector": connector, "kv_role": role, "kv_buffer_device": "cpu"}
            transfer["kv_connector_extra_config"] = extra
            options = {"kv-transfer-config": json.dumps(transfer)}
            servers.append(Server(library, path, options, ranks, logs / role))
            stack.callback(servers[-1].kill)
        for server in servers:
            server.await_ready()
        yield servers[0], servers[1]
