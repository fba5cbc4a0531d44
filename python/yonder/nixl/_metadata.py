"""What agents tell each other of themselves. docs/wire-format.md describes the format."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from yonder.nixl._errors import nixlMismatchError
from yonder.nixl._lists import nixl_mem_t
from yonder.nixl._memory_map import Range

_MAGIC = b"yonder.nixl 1\n"
_NIXL_MAGIC = b"nixlSerDes|"


def this_loopback() -> str:
    """Returns a name for this network namespace, which no other one on any host has."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


@dataclass(frozen=True)
class Metadata:
    agent: str
    identity: int
    address: str
    loopback: str
    """If the agent listens only on loopback for want of a token, this is its `this_loopback()`."""
    version: int
    complete: bool
    """Whether `ranges` has all that the agent had registered at that version."""
    ranges: list[Range]

    def to_bytes(self) -> bytes:
        ranges = [
            (one.kind, one.address, one.size, one.serial, one.descriptor) for one in self.ranges
        ]
        return _MAGIC + json.dumps(vars(self) | {"ranges": ranges}, separators=(",", ":")).encode()

    @staticmethod
    def from_bytes(encoded: bytes) -> "Metadata":
        if encoded.startswith(_NIXL_MAGIC):
            raise nixlMismatchError(
                "the metadata comes from a real NIXL agent, which cannot talk to Yonder; start "
                "both sides with 'python -m yonder.nixl'"
            )
        if not encoded.startswith(_MAGIC):
            raise nixlMismatchError(
                f"the bytes are no agent's metadata; they start with {encoded[:16]!r}"
            )
        try:
            fields = json.loads(encoded[len(_MAGIC) :])
            ranges = [
                Range(nixl_mem_t(kind), _word(address), _word(size), _word(serial), str(descriptor))
                for kind, address, size, serial, descriptor, *_ in fields["ranges"]
            ]
            return Metadata(
                agent=str(fields["agent"]),
                identity=_word(fields["identity"]),
                address=str(fields["address"]),
                loopback=str(fields["loopback"]),
                version=_word(fields["version"]),
                complete=bool(fields["complete"]),
                ranges=ranges,
            )
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise nixlMismatchError(f"the metadata is damaged: {error!r}") from error


def _word(number: object) -> int:
    if not isinstance(number, int) or not 0 <= number < 2**64:
        raise ValueError(f"{number!r} is no 64-bit number")
    return number
