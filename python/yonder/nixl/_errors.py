"""NIXL's exceptions. Here each one's message names the cause."""

import yonder


class nixlError(Exception):
    """The base class of this package's exceptions. NIXL itself has no such class."""


class nixlNotPostedError(nixlError):
    """The handle has not been given to `nixl_agent.transfer` yet."""


class nixlInvalidParamError(nixlError):
    """An argument is not valid, such as a released handle or an index outside its list."""


class nixlBackendError(nixlError):
    """Yonder failed in a way that no other exception covers, such as a transfer's time-out."""


class nixlNotFoundError(nixlError):
    """The agent has not been added, the memory is not registered, or a descriptor is missing."""


class nixlMismatchError(nixlError):
    """Metadata or a serialised list is damaged, or comes from the real NIXL."""


class nixlNotAllowedError(nixlError):
    """Access was refused, as to an agent on another host that has no YONDER_TOKEN."""


class nixlRepostActiveError(nixlError):
    """The handle was posted again while its transfer was still running."""


class nixlUnknownError(nixlError):
    """This is never raised. It exists because programs that use NIXL may name it."""


class nixlNotSupportedError(nixlError):
    """The call needs a part of NIXL that this package lacks, such as a storage back end."""


class nixlRemoteDisconnectError(nixlError):
    """The remote agent cannot be reached, or is gone. Add its metadata again to go on."""


class nixlCancelledError(nixlError):
    """The transfer was cancelled, for instance because its memory was deregistered."""


class nixlNoTelemetryError(nixlError):
    """Telemetry is not turned on, or the transfer is still running."""


def translated(error: yonder.Error) -> nixlError:
    kind: type[nixlError] = nixlBackendError
    if isinstance(error, yonder.PeerError) or error.code == "authentication_failed":
        kind = nixlRemoteDisconnectError
    elif isinstance(error, yonder.ArgumentError):
        kind = nixlInvalidParamError
    elif isinstance(error, yonder.NotFoundError):
        kind = nixlNotFoundError
    elif isinstance(error, yonder.AccessError):
        kind = nixlNotAllowedError
    elif error.code == "cancelled":
        kind = nixlCancelledError
    result = kind(str(error))
    result.__cause__ = error
    return result


def unsupported(what: str) -> nixlNotSupportedError:
    return nixlNotSupportedError(
        f"yonder.nixl does not support {what}; it moves host and GPU memory between agents"
    )
