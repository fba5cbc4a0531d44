"""Exceptions. Each is an Error, and where one fits, a built-in kind as well."""


class Error(Exception):
    """The base class of Yonder's exceptions. Its text gives the cause and any remedy.

    Its attribute `code` is the stable name of the cause, such as "out_of_range". Test the code in a
    program, and not the text. A failure that fits no subclass, such as "cancelled", is a plain
    Error. Errors can be pickled.
    """

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.code)


class ArgumentError(Error, ValueError):
    """Yonder cannot do what the call asks for. This is also a ValueError.

    Its code is "invalid_argument", "out_of_range", "already_exists", "limit_exceeded" or
    "unsupported". If it comes from indexing a region, it is an IndexError too.
    """


class BadIndexError(ArgumentError, IndexError):
    """The ArgumentError of a region's index. Being an IndexError, it ends a loop over the rows."""


class NotFoundError(Error, LookupError):
    """The owner has no such region, or has closed it. This is also a LookupError.

    Its code is "not_found" or "region_closed".
    """


class AccessError(Error, PermissionError):
    """The region forbids the operation, or the peers' tokens differ.

    This is also a PermissionError. Its code is "access_denied" or "authentication_failed".
    """


class PeerError(Error, ConnectionError):
    """The peer cannot be reached or understood, or is gone. This is also a ConnectionError.

    Its code is "connection_refused", "unreachable", "no_provider", "incompatible_peer" or
    "disconnected".
    """


class DeadlineError(Error, TimeoutError):
    """The operation did not finish in time. This is also a TimeoutError.

    Its code is "timed_out".
    """


_KINDS = {
    ArgumentError: "invalid_argument out_of_range already_exists limit_exceeded unsupported",
    NotFoundError: "not_found region_closed",
    AccessError: "access_denied authentication_failed",
    PeerError: "connection_refused unreachable no_provider incompatible_peer disconnected",
    DeadlineError: "timed_out",
}


def from_code(code: str, message: str) -> Error:
    kind = next((kind for kind, codes in _KINDS.items() if code in codes.split()), Error)
    return kind(message, code)
