from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class LocalCall(_message.Message):
    __slots__ = ("method",)
    METHOD_FIELD_NUMBER: _ClassVar[int]
    method: str
    def __init__(self, method: _Optional[str] = ...) -> None: ...

class LocalReply(_message.Message):
    __slots__ = ("response", "end", "code", "error")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    response: bytes
    end: bool
    code: int
    error: bytes
    def __init__(self, response: _Optional[bytes] = ..., end: _Optional[bool] = ..., code: _Optional[int] = ..., error: _Optional[bytes] = ...) -> None: ...
