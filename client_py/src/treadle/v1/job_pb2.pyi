import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from treadle.v1 import payload_pb2 as _payload_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_CSV: _ClassVar[Format]
    FORMAT_JSONL: _ClassVar[Format]
    FORMAT_PARQUET: _ClassVar[Format]

class OnError(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ON_ERROR_UNSPECIFIED: _ClassVar[OnError]
    ON_ERROR_SKIP: _ClassVar[OnError]
    ON_ERROR_RETURN: _ClassVar[OnError]

class JobKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_KIND_UNSPECIFIED: _ClassVar[JobKind]
    JOB_KIND_CALL: _ClassVar[JobKind]
    JOB_KIND_MAP: _ClassVar[JobKind]
    JOB_KIND_MAP_REDUCE: _ClassVar[JobKind]
    JOB_KIND_LANE: _ClassVar[JobKind]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]

class FailureKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FAILURE_KIND_UNSPECIFIED: _ClassVar[FailureKind]
    FAILURE_KIND_EXCEPTION: _ClassVar[FailureKind]
    FAILURE_KIND_CANCELLED: _ClassVar[FailureKind]
    FAILURE_KIND_TIMED_OUT: _ClassVar[FailureKind]
    FAILURE_KIND_CRASHED: _ClassVar[FailureKind]
    FAILURE_KIND_NO_ROOM: _ClassVar[FailureKind]
FORMAT_UNSPECIFIED: Format
FORMAT_CSV: Format
FORMAT_JSONL: Format
FORMAT_PARQUET: Format
ON_ERROR_UNSPECIFIED: OnError
ON_ERROR_SKIP: OnError
ON_ERROR_RETURN: OnError
JOB_KIND_UNSPECIFIED: JobKind
JOB_KIND_CALL: JobKind
JOB_KIND_MAP: JobKind
JOB_KIND_MAP_REDUCE: JobKind
JOB_KIND_LANE: JobKind
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState
FAILURE_KIND_UNSPECIFIED: FailureKind
FAILURE_KIND_EXCEPTION: FailureKind
FAILURE_KIND_CANCELLED: FailureKind
FAILURE_KIND_TIMED_OUT: FailureKind
FAILURE_KIND_CRASHED: FailureKind
FAILURE_KIND_NO_ROOM: FailureKind

class JobSpec(_message.Message):
    __slots__ = ("options", "call", "map", "map_reduce", "lane", "share")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    MAP_REDUCE_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    options: JobOptions
    call: Call
    map: Map
    map_reduce: MapReduce
    lane: Lane
    share: Share
    def __init__(self, options: _Optional[_Union[JobOptions, _Mapping]] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., map: _Optional[_Union[Map, _Mapping]] = ..., map_reduce: _Optional[_Union[MapReduce, _Mapping]] = ..., lane: _Optional[_Union[Lane, _Mapping]] = ..., share: _Optional[_Union[Share, _Mapping]] = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ("first_item", "number", "partitions")
    FIRST_ITEM_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    first_item: int
    number: int
    partitions: int
    def __init__(self, first_item: _Optional[int] = ..., number: _Optional[int] = ..., partitions: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("function", "arguments", "name")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    function: _payload_pb2.Payload
    arguments: _payload_pb2.Payload
    name: str
    def __init__(self, function: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., arguments: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., name: _Optional[str] = ...) -> None: ...

class Map(_message.Message):
    __slots__ = ("function", "source", "name", "eager")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    EAGER_FIELD_NUMBER: _ClassVar[int]
    function: _payload_pb2.Payload
    source: Source
    name: str
    eager: bool
    def __init__(self, function: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., source: _Optional[_Union[Source, _Mapping]] = ..., name: _Optional[str] = ..., eager: _Optional[bool] = ...) -> None: ...

class Lane(_message.Message):
    __slots__ = ("runner", "socket", "member")
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    runner: _payload_pb2.Payload
    socket: str
    member: int
    def __init__(self, runner: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., socket: _Optional[str] = ..., member: _Optional[int] = ...) -> None: ...

class MapReduce(_message.Message):
    __slots__ = ("functions", "source", "mapper", "combine", "reduce")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MAPPER_FIELD_NUMBER: _ClassVar[int]
    COMBINE_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    functions: _payload_pb2.Payload
    source: Source
    mapper: str
    combine: str
    reduce: str
    def __init__(self, functions: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., source: _Optional[_Union[Source, _Mapping]] = ..., mapper: _Optional[str] = ..., combine: _Optional[str] = ..., reduce: _Optional[str] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("items", "files", "range", "job_id", "batches", "pieces")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    items: Items
    files: Files
    range: Range
    job_id: str
    batches: Batches
    pieces: Pieces
    def __init__(self, items: _Optional[_Union[Items, _Mapping]] = ..., files: _Optional[_Union[Files, _Mapping]] = ..., range: _Optional[_Union[Range, _Mapping]] = ..., job_id: _Optional[str] = ..., batches: _Optional[_Union[Batches, _Mapping]] = ..., pieces: _Optional[_Union[Pieces, _Mapping]] = ...) -> None: ...

class Batches(_message.Message):
    __slots__ = ("job_id", "kind", "batches")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    kind: JobKind
    batches: _containers.RepeatedCompositeFieldContainer[ResultBatch]
    def __init__(self, job_id: _Optional[str] = ..., kind: _Optional[_Union[JobKind, str]] = ..., batches: _Optional[_Iterable[_Union[ResultBatch, _Mapping]]] = ...) -> None: ...

class Pieces(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[_payload_pb2.Data]
    def __init__(self, blocks: _Optional[_Iterable[_Union[_payload_pb2.Data, _Mapping]]] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ("start", "step", "count")
    START_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    start: int
    step: int
    count: int
    def __init__(self, start: _Optional[int] = ..., step: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Items(_message.Message):
    __slots__ = ("blocks",)
    class Block(_message.Message):
        __slots__ = ("list", "count", "before", "after")
        LIST_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        BEFORE_FIELD_NUMBER: _ClassVar[int]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        list: _payload_pb2.Payload
        count: int
        before: int
        after: int
        def __init__(self, list: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., count: _Optional[int] = ..., before: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Items.Block]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Items.Block, _Mapping]]] = ...) -> None: ...

class Files(_message.Message):
    __slots__ = ("files", "encoding", "format", "errors", "with_source", "columns", "types", "delimiter", "skip_rows", "names", "unquoted", "survey", "as_submitted", "check_header", "totals")
    class Totals(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TOTALS_UNSPECIFIED: _ClassVar[Files.Totals]
        TOTALS_REFUSE: _ClassVar[Files.Totals]
        TOTALS_SKIP: _ClassVar[Files.Totals]
    TOTALS_UNSPECIFIED: Files.Totals
    TOTALS_REFUSE: Files.Totals
    TOTALS_SKIP: Files.Totals
    class Type(_message.Message):
        __slots__ = ("column", "name")
        COLUMN_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        column: str
        name: str
        def __init__(self, column: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    WITH_SOURCE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    DELIMITER_FIELD_NUMBER: _ClassVar[int]
    SKIP_ROWS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    UNQUOTED_FIELD_NUMBER: _ClassVar[int]
    SURVEY_FIELD_NUMBER: _ClassVar[int]
    AS_SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    CHECK_HEADER_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[File]
    encoding: str
    format: Format
    errors: str
    with_source: bool
    columns: _containers.RepeatedScalarFieldContainer[str]
    types: _containers.RepeatedCompositeFieldContainer[Files.Type]
    delimiter: str
    skip_rows: int
    names: _containers.RepeatedScalarFieldContainer[str]
    unquoted: bool
    survey: bool
    as_submitted: bool
    check_header: bool
    totals: Files.Totals
    def __init__(self, files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., encoding: _Optional[str] = ..., format: _Optional[_Union[Format, str]] = ..., errors: _Optional[str] = ..., with_source: _Optional[bool] = ..., columns: _Optional[_Iterable[str]] = ..., types: _Optional[_Iterable[_Union[Files.Type, _Mapping]]] = ..., delimiter: _Optional[str] = ..., skip_rows: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ..., unquoted: _Optional[bool] = ..., survey: _Optional[bool] = ..., as_submitted: _Optional[bool] = ..., check_header: _Optional[bool] = ..., totals: _Optional[_Union[Files.Totals, str]] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "blob_id", "size", "modified_ns", "extent", "depth", "ends_checksum")
    class Extent(_message.Message):
        __slots__ = ("start", "end", "first_line")
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        FIRST_LINE_FIELD_NUMBER: _ClassVar[int]
        start: int
        end: int
        first_line: int
        def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., first_line: _Optional[int] = ...) -> None: ...
    PATH_FIELD_NUMBER: _ClassVar[int]
    BLOB_ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_NS_FIELD_NUMBER: _ClassVar[int]
    EXTENT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    ENDS_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    blob_id: str
    size: int
    modified_ns: int
    extent: File.Extent
    depth: int
    ends_checksum: int
    def __init__(self, path: _Optional[bytes] = ..., blob_id: _Optional[str] = ..., size: _Optional[int] = ..., modified_ns: _Optional[int] = ..., extent: _Optional[_Union[File.Extent, _Mapping]] = ..., depth: _Optional[int] = ..., ends_checksum: _Optional[int] = ...) -> None: ...

class JobOptions(_message.Message):
    __slots__ = ("name", "meta_json", "queue", "priority", "timeout_seconds", "item_timeout_seconds", "retries", "retry_on", "on_error", "max_errors", "isolated", "runtime", "seed", "parent_id", "concurrency", "python", "runtime_reason")
    class RetryFilter(_message.Message):
        __slots__ = ("exceptions", "crashes", "timeouts")
        EXCEPTIONS_FIELD_NUMBER: _ClassVar[int]
        CRASHES_FIELD_NUMBER: _ClassVar[int]
        TIMEOUTS_FIELD_NUMBER: _ClassVar[int]
        exceptions: _payload_pb2.Payload
        crashes: bool
        timeouts: bool
        def __init__(self, exceptions: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., crashes: _Optional[bool] = ..., timeouts: _Optional[bool] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    META_JSON_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ITEM_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    RETRY_ON_FIELD_NUMBER: _ClassVar[int]
    ON_ERROR_FIELD_NUMBER: _ClassVar[int]
    MAX_ERRORS_FIELD_NUMBER: _ClassVar[int]
    ISOLATED_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    meta_json: str
    queue: str
    priority: int
    timeout_seconds: float
    item_timeout_seconds: float
    retries: int
    retry_on: JobOptions.RetryFilter
    on_error: OnError
    max_errors: int
    isolated: bool
    runtime: str
    seed: str
    parent_id: str
    concurrency: int
    python: ClientPython
    runtime_reason: str
    def __init__(self, name: _Optional[str] = ..., meta_json: _Optional[str] = ..., queue: _Optional[str] = ..., priority: _Optional[int] = ..., timeout_seconds: _Optional[float] = ..., item_timeout_seconds: _Optional[float] = ..., retries: _Optional[int] = ..., retry_on: _Optional[_Union[JobOptions.RetryFilter, _Mapping]] = ..., on_error: _Optional[_Union[OnError, str]] = ..., max_errors: _Optional[int] = ..., isolated: _Optional[bool] = ..., runtime: _Optional[str] = ..., seed: _Optional[str] = ..., parent_id: _Optional[str] = ..., concurrency: _Optional[int] = ..., python: _Optional[_Union[ClientPython, _Mapping]] = ..., runtime_reason: _Optional[str] = ...) -> None: ...

class ClientPython(_message.Message):
    __slots__ = ("executable", "flags")
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    executable: bytes
    flags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, executable: _Optional[bytes] = ..., flags: _Optional[_Iterable[str]] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "kind", "state", "name", "meta_json", "queue", "priority", "attempts", "done", "total", "deliveries", "submit_time", "start_time", "finish_time", "failure", "warning", "failed_items", "bundle", "delivery_token", "runtime", "runtime_reason")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    META_JSON_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    SUBMIT_TIME_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    FINISH_TIME_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    FAILED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_TOKEN_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_REASON_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: JobKind
    state: JobState
    name: str
    meta_json: str
    queue: str
    priority: int
    attempts: int
    done: int
    total: int
    deliveries: int
    submit_time: _timestamp_pb2.Timestamp
    start_time: _timestamp_pb2.Timestamp
    finish_time: _timestamp_pb2.Timestamp
    failure: Failure
    warning: str
    failed_items: int
    bundle: str
    delivery_token: int
    runtime: str
    runtime_reason: str
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[_Union[JobKind, str]] = ..., state: _Optional[_Union[JobState, str]] = ..., name: _Optional[str] = ..., meta_json: _Optional[str] = ..., queue: _Optional[str] = ..., priority: _Optional[int] = ..., attempts: _Optional[int] = ..., done: _Optional[int] = ..., total: _Optional[int] = ..., deliveries: _Optional[int] = ..., submit_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., start_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., finish_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., warning: _Optional[str] = ..., failed_items: _Optional[int] = ..., bundle: _Optional[str] = ..., delivery_token: _Optional[int] = ..., runtime: _Optional[str] = ..., runtime_reason: _Optional[str] = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("number", "start_time", "end_time", "failure")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    number: int
    start_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    failure: Failure
    def __init__(self, number: _Optional[int] = ..., start_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "type_name", "message", "traceback", "exception", "item_index", "item")
    KIND_FIELD_NUMBER: _ClassVar[int]
    TYPE_NAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    EXCEPTION_FIELD_NUMBER: _ClassVar[int]
    ITEM_INDEX_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    kind: FailureKind
    type_name: str
    message: str
    traceback: str
    exception: _payload_pb2.Payload
    item_index: int
    item: _payload_pb2.Payload
    def __init__(self, kind: _Optional[_Union[FailureKind, str]] = ..., type_name: _Optional[str] = ..., message: _Optional[str] = ..., traceback: _Optional[str] = ..., exception: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., item_index: _Optional[int] = ..., item: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ...) -> None: ...

class ResultBatch(_message.Message):
    __slots__ = ("position", "span", "payload", "failure", "pairs")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    position: int
    span: int
    payload: _payload_pb2.Payload
    failure: Failure
    pairs: int
    def __init__(self, position: _Optional[int] = ..., span: _Optional[int] = ..., payload: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., pairs: _Optional[int] = ...) -> None: ...
