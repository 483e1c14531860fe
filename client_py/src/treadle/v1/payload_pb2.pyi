from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Codec(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CODEC_UNSPECIFIED: _ClassVar[Codec]
    CODEC_PICKLE: _ClassVar[Codec]
    CODEC_PAIRS: _ClassVar[Codec]
    CODEC_JSON: _ClassVar[Codec]
    CODEC_PARTITIONS: _ClassVar[Codec]
CODEC_UNSPECIFIED: Codec
CODEC_PICKLE: Codec
CODEC_PAIRS: Codec
CODEC_JSON: Codec
CODEC_PARTITIONS: Codec

class BlobRange(_message.Message):
    __slots__ = ("blob_id", "offset", "size")
    BLOB_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    blob_id: str
    offset: int
    size: int
    def __init__(self, blob_id: _Optional[str] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ("embedded", "blob", "text")
    EMBEDDED_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    embedded: bytes
    blob: BlobRange
    text: str
    def __init__(self, embedded: _Optional[bytes] = ..., blob: _Optional[_Union[BlobRange, _Mapping]] = ..., text: _Optional[str] = ...) -> None: ...

class Payload(_message.Message):
    __slots__ = ("codec", "python_version", "bundle", "data", "buffers", "shared_blob_ids")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    SHARED_BLOB_IDS_FIELD_NUMBER: _ClassVar[int]
    codec: Codec
    python_version: str
    bundle: str
    data: Data
    buffers: _containers.RepeatedCompositeFieldContainer[Data]
    shared_blob_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, codec: _Optional[_Union[Codec, str]] = ..., python_version: _Optional[str] = ..., bundle: _Optional[str] = ..., data: _Optional[_Union[Data, _Mapping]] = ..., buffers: _Optional[_Iterable[_Union[Data, _Mapping]]] = ..., shared_blob_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Pairs(_message.Message):
    __slots__ = ("keys", "values")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    keys: Column
    values: Column
    def __init__(self, keys: _Optional[_Union[Column, _Mapping]] = ..., values: _Optional[_Union[Column, _Mapping]] = ...) -> None: ...

class Partitions(_message.Message):
    __slots__ = ("pieces", "unplaced_type")
    class PiecesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    PIECES_FIELD_NUMBER: _ClassVar[int]
    UNPLACED_TYPE_FIELD_NUMBER: _ClassVar[int]
    pieces: _containers.ScalarMap[int, bytes]
    unplaced_type: str
    def __init__(self, pieces: _Optional[_Mapping[int, bytes]] = ..., unplaced_type: _Optional[str] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("strings", "integers", "floats", "tuples", "pickled", "lists", "sets")
    class Tuples(_message.Message):
        __slots__ = ("fields",)
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.RepeatedCompositeFieldContainer[Column]
        def __init__(self, fields: _Optional[_Iterable[_Union[Column, _Mapping]]] = ...) -> None: ...
    class Collections(_message.Message):
        __slots__ = ("sizes", "members")
        SIZES_FIELD_NUMBER: _ClassVar[int]
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        sizes: bytes
        members: Column
        def __init__(self, sizes: _Optional[bytes] = ..., members: _Optional[_Union[Column, _Mapping]] = ...) -> None: ...
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    TUPLES_FIELD_NUMBER: _ClassVar[int]
    PICKLED_FIELD_NUMBER: _ClassVar[int]
    LISTS_FIELD_NUMBER: _ClassVar[int]
    SETS_FIELD_NUMBER: _ClassVar[int]
    strings: bytes
    integers: bytes
    floats: bytes
    tuples: Column.Tuples
    pickled: bytes
    lists: Column.Collections
    sets: Column.Collections
    def __init__(self, strings: _Optional[bytes] = ..., integers: _Optional[bytes] = ..., floats: _Optional[bytes] = ..., tuples: _Optional[_Union[Column.Tuples, _Mapping]] = ..., pickled: _Optional[bytes] = ..., lists: _Optional[_Union[Column.Collections, _Mapping]] = ..., sets: _Optional[_Union[Column.Collections, _Mapping]] = ...) -> None: ...
