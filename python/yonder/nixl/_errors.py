"""NIXL's exceptions. Here each one's message names the cause."""

import yonder


class nixlError(Exception):
    """The base of the others. NIXL itself has none."""


class nixlNotPostedError(nixlError):
    pass


class nixlInvalidParamError(nixlError):
    pass


class nixlBackendError(nixlError):
    pass


class nixlNotFoundError(nixlError):
    pass


class nixlMismatchError(nixlError):
    pass


class nixlNotAllowedError(nixlError):
    pass


class nixlRepostActiveError(nixlError):
    pass


class nixlUnknownError(nixlError):
    pass


class nixlNotSupportedError(nixlError):
    pass


class nixlRemoteDisconnectError(nixlError):
    pass


class nixlCancelledError(nixlError):
    pass


class nixlNoTelemetryError(nixlError):
    pass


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
