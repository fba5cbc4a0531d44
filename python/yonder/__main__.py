"""The `yonder` command, which is a compiled program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Replace this process with the program."""
    program = Path(__file__).with_name("yonder")
    if not program.is_file():
        sys.exit(
            "yonder: this installation was built without the command. Install a wheel, or install"
            " the system packages libcli11-dev, nlohmann-json3-dev and libibverbs-dev and build"
            " again"
        )
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["yonder", *sys.argv[1:]])


if __name__ == "__main__":
    main()
