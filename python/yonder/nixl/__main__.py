"""Runs a command in which `import nixl` gives Yonder's agent."""

import os
import signal
import sys
from pathlib import Path

USAGE = """usage: python -m yonder.nixl COMMAND...

Runs COMMAND so that, in it and its children, `import nixl` gives Yonder's agent. For example:

  python -m yonder.nixl vllm serve MODEL --kv-transfer-config '{"kv_connector":"NixlConnector",...}'

Across hosts, give all sides the same YONDER_TOKEN."""


def main(command: list[str]) -> int:
    if command[:1] == ["--"]:
        command = command[1:]
    if not command or command[0] in ("-h", "--help"):
        print(USAGE, file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    shim = str(Path(__file__).absolute().with_name("_shim"))
    path = os.pathsep.join(filter(None, [shim, os.environ.get("PYTHONPATH")]))
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | {"PYTHONPATH": path})
    except (OSError, ValueError) as error:
        hint = "; put 'python' before a script" if command[0].endswith(".py") else ""
        cause = getattr(error, "strerror", error)
        print(f"yonder.nixl: cannot run {command[0]!r}: {cause}{hint}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
