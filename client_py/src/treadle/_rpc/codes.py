"""From the daemon's status codes, which are gRPC's on every transport, to exceptions."""

from treadle._errors import (
    JobNotFound,
    LimitExceeded,
    TreadleError,
    Unauthenticated,
    Unavailable,
    UploadGone,
)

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


def to_error(method: str, code: int, details: str) -> Exception:
    if method == "SubmitJobs" and code == _NOT_FOUND and "there is no job" not in details:
        return UploadGone(f"the job's upload has gone from the daemon: {details}")
    if method == "FindFiles" and code in (_NOT_FOUND, _PERMISSION_DENIED):
        return (FileNotFoundError if code == _NOT_FOUND else PermissionError)(details)
    return _ERRORS.get(code, TreadleError)(details)
