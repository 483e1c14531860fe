from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ErrorDetail(_message.Message):
    __slots__ = ("reason", "id")
    class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REASON_UNSPECIFIED: _ClassVar[ErrorDetail.Reason]
        REASON_NO_SUCH_JOB: _ClassVar[ErrorDetail.Reason]
        REASON_NO_SUCH_BLOB: _ClassVar[ErrorDetail.Reason]
        REASON_STOPPING: _ClassVar[ErrorDetail.Reason]
        REASON_CONNECTION_REFUSED: _ClassVar[ErrorDetail.Reason]
    REASON_UNSPECIFIED: ErrorDetail.Reason
    REASON_NO_SUCH_JOB: ErrorDetail.Reason
    REASON_NO_SUCH_BLOB: ErrorDetail.Reason
    REASON_STOPPING: ErrorDetail.Reason
    REASON_CONNECTION_REFUSED: ErrorDetail.Reason
    REASON_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    reason: ErrorDetail.Reason
    id: str
    def __init__(self, reason: _Optional[_Union[ErrorDetail.Reason, str]] = ..., id: _Optional[str] = ...) -> None: ...
