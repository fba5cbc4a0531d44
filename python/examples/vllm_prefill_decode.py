"""Usage: python vllm_prefill_decode.py MODEL [options of `vllm serve`]"""

import json
import os
import socket
import subprocess
import sys
import time
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

PROMPT = "The days of the week are Monday, Tuesday, Wednesday,"


def start_server(role: str, port: int, log: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "yonder.nixl"]  # This prefix puts Yonder in place of NIXL.
    command += ["vllm", "serve", *sys.argv[1:], "--host=127.0.0.1", f"--port={port}"]
    connector = {"kv_connector": "NixlConnector", "kv_role": role}
    command += ["--kv-transfer-config", json.dumps(connector)]
    environment = os.environ | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(port + 1)}
    with open(log, "w") as file:
        return subprocess.Popen(command, env=environment, stdout=file, stderr=file)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def complete(port: int, tokens: int, cache: Any) -> Any:
    body = {"prompt": PROMPT, "max_tokens": tokens, "temperature": 0, "kv_transfer_params": cache}
    url = f"http://127.0.0.1:{port}/v1/completions"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(build_opener(ProxyHandler({})).open(request))


prefill = start_server("kv_producer", 8100, "prefill.log")
decode = start_server("kv_consumer", 8200, "decode.log")
try:
    while not (is_listening(8100) and is_listening(8200)):
        if prefill.poll() is not None or decode.poll() is not None:
            sys.exit("A server has failed to start. See prefill.log and decode.log.")
        time.sleep(0.2)
    cache = complete(8100, 1, {"do_remote_decode": True})["kv_transfer_params"]
    print(PROMPT + complete(8200, 3, cache)["choices"][0]["text"])
finally:
    prefill.terminate()
    decode.terminate()
