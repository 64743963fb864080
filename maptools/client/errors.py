"""A server's refusals, as the exceptions that local work raises."""

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from maptools.core import errors
from maptools.core.errors import MaptoolsError

_LOCAL_ERRORS = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, MaptoolsError)
}


class ServiceError(MaptoolsError):
    """What can only go wrong with a server.

    `reason` is one that service.proto lists, or else the name of a gRPC code, such as UNAVAILABLE.
    """

    def __init__(self, message: str, field: str = "", reason: str = "UNKNOWN") -> None:
        super().__init__(message, field)
        self.reason = reason


def error_of(reason: str, message: str, field: str) -> MaptoolsError:
    if reason in _LOCAL_ERRORS:
        return _LOCAL_ERRORS[reason](message, field)
    return ServiceError(message, field, reason)


def error_of_call(failure: grpc.RpcError, address: str) -> MaptoolsError:
    code, text = failure.code(), failure.details() or ""
    status = rpc_status.from_call(failure)  # type: ignore[arg-type]
    info = error_details_pb2.ErrorInfo()
    if status and any(detail.Unpack(info) for detail in status.details):
        return error_of(info.reason, text, info.metadata.get("field", ""))
    if code == grpc.StatusCode.UNAVAILABLE:
        text = (
            f"cannot reach a server at {address}; check that it runs, and that both sides agree "
            f"on TLS ({text.rpartition('last error: ')[2]})"
        )
    elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
        text = f"the server at {address} did not answer in time"
    elif code == grpc.StatusCode.UNIMPLEMENTED:
        text = f"the server at {address} is not a maptools-server, or too old a one ({text})"
    else:
        text = f"the call to {address} failed: {text}"
    return ServiceError(text, reason=code.name)
