from treadle.v1 import error_pb2 as _error_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LocalCall(_message.Message):
    __slots__ = ("method", "id", "request", "last", "cancel", "credit")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    method: str
    id: int
    request: bytes
    last: bool
    cancel: bool
    credit: int
    def __init__(self, method: _Optional[str] = ..., id: _Optional[int] = ..., request: _Optional[bytes] = ..., last: _Optional[bool] = ..., cancel: _Optional[bool] = ..., credit: _Optional[int] = ...) -> None: ...

class LocalReply(_message.Message):
    __slots__ = ("response", "end", "code", "error", "id", "detail")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    response: bytes
    end: bool
    code: int
    error: bytes
    id: int
    detail: _error_pb2.ErrorDetail
    def __init__(self, response: _Optional[bytes] = ..., end: _Optional[bool] = ..., code: _Optional[int] = ..., error: _Optional[bytes] = ..., id: _Optional[int] = ..., detail: _Optional[_Union[_error_pb2.ErrorDetail, _Mapping]] = ...) -> None: ...
