import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from treadle.v1 import activity_pb2 as _activity_pb2
from treadle.v1 import error_pb2 as _error_pb2
from treadle.v1 import job_pb2 as _job_pb2
from treadle.v1 import payload_pb2 as _payload_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetServerInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ("version", "python_version", "workers", "max_input_bytes", "gil", "max_spans", "environments", "max_bundle_bytes", "functions", "registered_only", "memory_limit_bytes", "store_bytes", "max_store_bytes", "free_disk_bytes", "file_folders", "lane_folder", "allows_client_python")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    MAX_INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    GIL_FIELD_NUMBER: _ClassVar[int]
    MAX_SPANS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    MAX_BUNDLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    REGISTERED_ONLY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STORE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FREE_DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    FILE_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    LANE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    ALLOWS_CLIENT_PYTHON_FIELD_NUMBER: _ClassVar[int]
    version: str
    python_version: str
    workers: int
    max_input_bytes: int
    gil: bool
    max_spans: int
    environments: _containers.RepeatedCompositeFieldContainer[Environment]
    max_bundle_bytes: int
    functions: _containers.RepeatedScalarFieldContainer[str]
    registered_only: bool
    memory_limit_bytes: int
    store_bytes: int
    max_store_bytes: int
    free_disk_bytes: int
    file_folders: _containers.RepeatedScalarFieldContainer[bytes]
    lane_folder: bytes
    allows_client_python: bool
    def __init__(self, version: _Optional[str] = ..., python_version: _Optional[str] = ..., workers: _Optional[int] = ..., max_input_bytes: _Optional[int] = ..., gil: _Optional[bool] = ..., max_spans: _Optional[int] = ..., environments: _Optional[_Iterable[_Union[Environment, _Mapping]]] = ..., max_bundle_bytes: _Optional[int] = ..., functions: _Optional[_Iterable[str]] = ..., registered_only: _Optional[bool] = ..., memory_limit_bytes: _Optional[int] = ..., store_bytes: _Optional[int] = ..., max_store_bytes: _Optional[int] = ..., free_disk_bytes: _Optional[int] = ..., file_folders: _Optional[_Iterable[bytes]] = ..., lane_folder: _Optional[bytes] = ..., allows_client_python: _Optional[bool] = ...) -> None: ...

class Environment(_message.Message):
    __slots__ = ("runtime", "python_version", "machine", "extension_suffixes", "packages", "functions", "modules", "executable", "path")
    class PackagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    EXTENSION_SUFFIXES_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    MODULES_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    runtime: str
    python_version: str
    machine: str
    extension_suffixes: _containers.RepeatedScalarFieldContainer[str]
    packages: _containers.ScalarMap[str, str]
    functions: _containers.RepeatedScalarFieldContainer[str]
    modules: _containers.RepeatedScalarFieldContainer[str]
    executable: bytes
    path: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, runtime: _Optional[str] = ..., python_version: _Optional[str] = ..., machine: _Optional[str] = ..., extension_suffixes: _Optional[_Iterable[str]] = ..., packages: _Optional[_Mapping[str, str]] = ..., functions: _Optional[_Iterable[str]] = ..., modules: _Optional[_Iterable[str]] = ..., executable: _Optional[bytes] = ..., path: _Optional[_Iterable[bytes]] = ...) -> None: ...

class SubmitJobsRequest(_message.Message):
    __slots__ = ("submissions", "session_id")
    class Submission(_message.Message):
        __slots__ = ("request_id", "spec", "rerun", "fingerprint", "series")
        REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
        SPEC_FIELD_NUMBER: _ClassVar[int]
        RERUN_FIELD_NUMBER: _ClassVar[int]
        FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
        SERIES_FIELD_NUMBER: _ClassVar[int]
        request_id: str
        spec: _job_pb2.JobSpec
        rerun: bool
        fingerprint: bytes
        series: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, request_id: _Optional[str] = ..., spec: _Optional[_Union[_job_pb2.JobSpec, _Mapping]] = ..., rerun: _Optional[bool] = ..., fingerprint: _Optional[bytes] = ..., series: _Optional[_Iterable[bytes]] = ...) -> None: ...
    SUBMISSIONS_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    submissions: _containers.RepeatedCompositeFieldContainer[SubmitJobsRequest.Submission]
    session_id: int
    def __init__(self, submissions: _Optional[_Iterable[_Union[SubmitJobsRequest.Submission, _Mapping]]] = ..., session_id: _Optional[int] = ...) -> None: ...

class OpenSessionRequest(_message.Message):
    __slots__ = ("tag", "spec")
    TAG_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    tag: int
    spec: _job_pb2.JobSpec
    def __init__(self, tag: _Optional[int] = ..., spec: _Optional[_Union[_job_pb2.JobSpec, _Mapping]] = ...) -> None: ...

class OpenSessionResponse(_message.Message):
    __slots__ = ("session_id", "updates")
    class Update(_message.Message):
        __slots__ = ("tag", "batches", "log", "job", "refusal_code", "refusal", "refusal_detail")
        TAG_FIELD_NUMBER: _ClassVar[int]
        BATCHES_FIELD_NUMBER: _ClassVar[int]
        LOG_FIELD_NUMBER: _ClassVar[int]
        JOB_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_CODE_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_DETAIL_FIELD_NUMBER: _ClassVar[int]
        tag: int
        batches: _containers.RepeatedCompositeFieldContainer[_job_pb2.ResultBatch]
        log: bytes
        job: _job_pb2.Job
        refusal_code: int
        refusal: bytes
        refusal_detail: _error_pb2.ErrorDetail
        def __init__(self, tag: _Optional[int] = ..., batches: _Optional[_Iterable[_Union[_job_pb2.ResultBatch, _Mapping]]] = ..., log: _Optional[bytes] = ..., job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., refusal_code: _Optional[int] = ..., refusal: _Optional[bytes] = ..., refusal_detail: _Optional[_Union[_error_pb2.ErrorDetail, _Mapping]] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    session_id: int
    updates: _containers.RepeatedCompositeFieldContainer[OpenSessionResponse.Update]
    def __init__(self, session_id: _Optional[int] = ..., updates: _Optional[_Iterable[_Union[OpenSessionResponse.Update, _Mapping]]] = ...) -> None: ...

class StreamNews(_message.Message):
    __slots__ = ("values", "taken", "closed", "error")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    taken: int
    closed: bool
    error: str
    def __init__(self, values: _Optional[_Iterable[bytes]] = ..., taken: _Optional[int] = ..., closed: _Optional[bool] = ..., error: _Optional[str] = ...) -> None: ...

class OpenStreamRequest(_message.Message):
    __slots__ = ("stream_id", "news")
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    NEWS_FIELD_NUMBER: _ClassVar[int]
    stream_id: str
    news: StreamNews
    def __init__(self, stream_id: _Optional[str] = ..., news: _Optional[_Union[StreamNews, _Mapping]] = ...) -> None: ...

class OpenStreamResponse(_message.Message):
    __slots__ = ("stream_id", "news", "joined", "left")
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    NEWS_FIELD_NUMBER: _ClassVar[int]
    JOINED_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    stream_id: str
    news: StreamNews
    joined: bool
    left: bool
    def __init__(self, stream_id: _Optional[str] = ..., news: _Optional[_Union[StreamNews, _Mapping]] = ..., joined: _Optional[bool] = ..., left: _Optional[bool] = ...) -> None: ...

class SubmitJobsResponse(_message.Message):
    __slots__ = ("job_ids",)
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class GetJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("state", "queue", "name", "page_size", "page_token", "search", "session_id")
    STATE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    state: _job_pb2.JobState
    queue: str
    name: str
    page_size: int
    page_token: str
    search: str
    session_id: int
    def __init__(self, state: _Optional[_Union[_job_pb2.JobState, str]] = ..., queue: _Optional[str] = ..., name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., search: _Optional[str] = ..., session_id: _Optional[int] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[_job_pb2.Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[_job_pb2.Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobsRequest(_message.Message):
    __slots__ = ("job_ids", "include_values", "final_only", "bare_values", "mark_read")
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_VALUES_FIELD_NUMBER: _ClassVar[int]
    FINAL_ONLY_FIELD_NUMBER: _ClassVar[int]
    BARE_VALUES_FIELD_NUMBER: _ClassVar[int]
    MARK_READ_FIELD_NUMBER: _ClassVar[int]
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    include_values: bool
    final_only: bool
    bare_values: bool
    mark_read: bool
    def __init__(self, job_ids: _Optional[_Iterable[str]] = ..., include_values: _Optional[bool] = ..., final_only: _Optional[bool] = ..., bare_values: _Optional[bool] = ..., mark_read: _Optional[bool] = ...) -> None: ...

class WatchJobsResponse(_message.Message):
    __slots__ = ("updates", "values")
    class Update(_message.Message):
        __slots__ = ("job", "value")
        JOB_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        job: _job_pb2.Job
        value: _payload_pb2.Payload
        def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., value: _Optional[_Union[_payload_pb2.Payload, _Mapping]] = ...) -> None: ...
    class Values(_message.Message):
        __slots__ = ("python_version", "job_ids", "pickles")
        PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
        JOB_IDS_FIELD_NUMBER: _ClassVar[int]
        PICKLES_FIELD_NUMBER: _ClassVar[int]
        python_version: str
        job_ids: _containers.RepeatedScalarFieldContainer[str]
        pickles: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, python_version: _Optional[str] = ..., job_ids: _Optional[_Iterable[str]] = ..., pickles: _Optional[_Iterable[bytes]] = ...) -> None: ...
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    updates: _containers.RepeatedCompositeFieldContainer[WatchJobsResponse.Update]
    values: _containers.RepeatedCompositeFieldContainer[WatchJobsResponse.Values]
    def __init__(self, updates: _Optional[_Iterable[_Union[WatchJobsResponse.Update, _Mapping]]] = ..., values: _Optional[_Iterable[_Union[WatchJobsResponse.Values, _Mapping]]] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class CancelJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RetryJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class RetryJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadResultRequest(_message.Message):
    __slots__ = ("job_id", "position", "generation", "stored_only", "leave_blobs")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    STORED_ONLY_FIELD_NUMBER: _ClassVar[int]
    LEAVE_BLOBS_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    position: int
    generation: int
    stored_only: bool
    leave_blobs: bool
    def __init__(self, job_id: _Optional[str] = ..., position: _Optional[int] = ..., generation: _Optional[int] = ..., stored_only: _Optional[bool] = ..., leave_blobs: _Optional[bool] = ...) -> None: ...

class ReadResultResponse(_message.Message):
    __slots__ = ("job", "batches", "generation")
    JOB_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    batches: _containers.RepeatedCompositeFieldContainer[_job_pb2.ResultBatch]
    generation: int
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., batches: _Optional[_Iterable[_Union[_job_pb2.ResultBatch, _Mapping]]] = ..., generation: _Optional[int] = ...) -> None: ...

class ReadErrorsRequest(_message.Message):
    __slots__ = ("job_id", "first_item_index")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_ITEM_INDEX_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    first_item_index: int
    def __init__(self, job_id: _Optional[str] = ..., first_item_index: _Optional[int] = ...) -> None: ...

class ReadErrorsResponse(_message.Message):
    __slots__ = ("failures",)
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    failures: _containers.RepeatedCompositeFieldContainer[_job_pb2.Failure]
    def __init__(self, failures: _Optional[_Iterable[_Union[_job_pb2.Failure, _Mapping]]] = ...) -> None: ...

class ReadLogRequest(_message.Message):
    __slots__ = ("job_id", "offset", "follow")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    offset: int
    follow: bool
    def __init__(self, job_id: _Optional[str] = ..., offset: _Optional[int] = ..., follow: _Optional[bool] = ...) -> None: ...

class ReadLogResponse(_message.Message):
    __slots__ = ("offset", "text")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    offset: int
    text: bytes
    def __init__(self, offset: _Optional[int] = ..., text: _Optional[bytes] = ...) -> None: ...

class UploadBlobRequest(_message.Message):
    __slots__ = ("data", "last", "stored_blob_id")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    STORED_BLOB_ID_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    last: bool
    stored_blob_id: str
    def __init__(self, data: _Optional[bytes] = ..., last: _Optional[bool] = ..., stored_blob_id: _Optional[str] = ...) -> None: ...

class UploadBlobResponse(_message.Message):
    __slots__ = ("blob_id",)
    BLOB_ID_FIELD_NUMBER: _ClassVar[int]
    blob_id: str
    def __init__(self, blob_id: _Optional[str] = ...) -> None: ...

class DownloadBlobRequest(_message.Message):
    __slots__ = ("range", "whole")
    RANGE_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    range: _payload_pb2.BlobRange
    whole: bool
    def __init__(self, range: _Optional[_Union[_payload_pb2.BlobRange, _Mapping]] = ..., whole: _Optional[bool] = ...) -> None: ...

class DownloadBlobResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class FindFilesRequest(_message.Message):
    __slots__ = ("patterns", "format")
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[bytes]
    format: _job_pb2.Format
    def __init__(self, patterns: _Optional[_Iterable[bytes]] = ..., format: _Optional[_Union[_job_pb2.Format, str]] = ...) -> None: ...

class FindFilesResponse(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[_job_pb2.File]
    def __init__(self, files: _Optional[_Iterable[_Union[_job_pb2.File, _Mapping]]] = ...) -> None: ...

class TakeResultsRequest(_message.Message):
    __slots__ = ("queue", "wait_seconds", "lease_seconds", "batch_size")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    queue: str
    wait_seconds: float
    lease_seconds: float
    batch_size: int
    def __init__(self, queue: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., lease_seconds: _Optional[float] = ..., batch_size: _Optional[int] = ...) -> None: ...

class TakeResultsResponse(_message.Message):
    __slots__ = ("job", "batch")
    JOB_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    batch: _containers.RepeatedCompositeFieldContainer[WatchJobsResponse.Update]
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., batch: _Optional[_Iterable[_Union[WatchJobsResponse.Update, _Mapping]]] = ...) -> None: ...

class SettleDeliveriesRequest(_message.Message):
    __slots__ = ("action", "job_ids", "tokens", "seconds")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[SettleDeliveriesRequest.Action]
        ACTION_ACK: _ClassVar[SettleDeliveriesRequest.Action]
        ACTION_NACK: _ClassVar[SettleDeliveriesRequest.Action]
        ACTION_RENEW: _ClassVar[SettleDeliveriesRequest.Action]
    ACTION_UNSPECIFIED: SettleDeliveriesRequest.Action
    ACTION_ACK: SettleDeliveriesRequest.Action
    ACTION_NACK: SettleDeliveriesRequest.Action
    ACTION_RENEW: SettleDeliveriesRequest.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    action: SettleDeliveriesRequest.Action
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    seconds: float
    def __init__(self, action: _Optional[_Union[SettleDeliveriesRequest.Action, str]] = ..., job_ids: _Optional[_Iterable[str]] = ..., tokens: _Optional[_Iterable[int]] = ..., seconds: _Optional[float] = ...) -> None: ...

class SettleDeliveriesResponse(_message.Message):
    __slots__ = ("settled",)
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    settled: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, settled: _Optional[_Iterable[bool]] = ...) -> None: ...

class MarkReadRequest(_message.Message):
    __slots__ = ("job_ids",)
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class MarkReadResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AckJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class AckJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class NackJobRequest(_message.Message):
    __slots__ = ("job_id", "delay_seconds")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    DELAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    delay_seconds: float
    def __init__(self, job_id: _Optional[str] = ..., delay_seconds: _Optional[float] = ...) -> None: ...

class NackJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetQueuePausedRequest(_message.Message):
    __slots__ = ("queue", "paused")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    queue: str
    paused: bool
    def __init__(self, queue: _Optional[str] = ..., paused: _Optional[bool] = ...) -> None: ...

class SetQueuePausedResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetActivityRequest(_message.Message):
    __slots__ = ("seconds", "job_id", "cursor")
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    seconds: float
    job_id: str
    cursor: str
    def __init__(self, seconds: _Optional[float] = ..., job_id: _Optional[str] = ..., cursor: _Optional[str] = ...) -> None: ...

class GetActivityResponse(_message.Message):
    __slots__ = ("origin", "start", "end", "spans", "open_spans", "jobs", "cursor", "more", "restarted")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    OPEN_SPANS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    RESTARTED_FIELD_NUMBER: _ClassVar[int]
    origin: _timestamp_pb2.Timestamp
    start: float
    end: float
    spans: _activity_pb2.Spans
    open_spans: _activity_pb2.Spans
    jobs: _containers.RepeatedCompositeFieldContainer[_activity_pb2.JobLabel]
    cursor: str
    more: bool
    restarted: bool
    def __init__(self, origin: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., start: _Optional[float] = ..., end: _Optional[float] = ..., spans: _Optional[_Union[_activity_pb2.Spans, _Mapping]] = ..., open_spans: _Optional[_Union[_activity_pb2.Spans, _Mapping]] = ..., jobs: _Optional[_Iterable[_Union[_activity_pb2.JobLabel, _Mapping]]] = ..., cursor: _Optional[str] = ..., more: _Optional[bool] = ..., restarted: _Optional[bool] = ...) -> None: ...

class ExplainJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class ExplainJobResponse(_message.Message):
    __slots__ = ("earlier_attempts", "profile", "failed_items")
    EARLIER_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    FAILED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    earlier_attempts: _containers.RepeatedCompositeFieldContainer[_job_pb2.Attempt]
    profile: _activity_pb2.Profile
    failed_items: int
    def __init__(self, earlier_attempts: _Optional[_Iterable[_Union[_job_pb2.Attempt, _Mapping]]] = ..., profile: _Optional[_Union[_activity_pb2.Profile, _Mapping]] = ..., failed_items: _Optional[int] = ...) -> None: ...

class GetLoadRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetLoadResponse(_message.Message):
    __slots__ = ("points", "queued", "running")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[_activity_pb2.LoadPoint]
    queued: int
    running: int
    def __init__(self, points: _Optional[_Iterable[_Union[_activity_pb2.LoadPoint, _Mapping]]] = ..., queued: _Optional[int] = ..., running: _Optional[int] = ...) -> None: ...
