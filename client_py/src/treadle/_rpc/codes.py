"""From the daemon's status codes, which are gRPC's on every transport, to exceptions."""

from treadle._errors import (
    ConnectionRefused,
    JobNotFound,
    LimitExceeded,
    TreadleError,
    Unauthenticated,
    Unavailable,
    UploadGone,
)
from treadle.v1.error_pb2 import ErrorDetail
from treadle.v1.service_pb2 import OpenSessionResponse

_NOT_FOUND = 5
_PERMISSION_DENIED = 7
_ERRORS: dict[int, type[Exception]] = {
    1: Unavailable,  # CANCELLED, by a daemon that is stopping.
    4: TimeoutError,
    _NOT_FOUND: JobNotFound,
    8: LimitExceeded,
    14: Unavailable,
    16: Unauthenticated,
}


def to_error(method: str, code: int, message: str, detail: ErrorDetail) -> Exception:
    if method == "SubmitJobs" and detail.reason == ErrorDetail.REASON_NO_SUCH_BLOB:
        return UploadGone(f"the job's upload has gone from the daemon: {message}", detail.id)
    if detail.reason == ErrorDetail.REASON_CONNECTION_REFUSED:
        return ConnectionRefused(message)
    if method == "FindFiles" and code in (_NOT_FOUND, _PERMISSION_DENIED):
        return (FileNotFoundError if code == _NOT_FOUND else PermissionError)(message)
    return _ERRORS.get(code, TreadleError)(message)


def refusal_of(update: OpenSessionResponse.Update) -> Exception:
    """Why the daemon has not accepted a session's job."""
    message = update.refusal.decode(errors="replace")
    return to_error("SubmitJobs", update.refusal_code, message, update.refusal_detail)
