import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WORKER_STATE_UNSPECIFIED: _ClassVar[WorkerState]
    WORKER_STATE_RUNNING: _ClassVar[WorkerState]
    WORKER_STATE_WAITING: _ClassVar[WorkerState]
    WORKER_STATE_BLOCKED: _ClassVar[WorkerState]
    WORKER_STATE_IO_WAIT: _ClassVar[WorkerState]

class Cause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CAUSE_UNSPECIFIED: _ClassVar[Cause]
    CAUSE_LOCK: _ClassVar[Cause]
    CAUSE_GIL: _ClassVar[Cause]
    CAUSE_COLLECTION: _ClassVar[Cause]
    CAUSE_SLEEP: _ClassVar[Cause]
    CAUSE_IO: _ClassVar[Cause]
    CAUSE_STALL: _ClassVar[Cause]

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PHASE_UNSPECIFIED: _ClassVar[Phase]
    PHASE_LOAD: _ClassVar[Phase]
    PHASE_MAP: _ClassVar[Phase]
    PHASE_MERGE: _ClassVar[Phase]
    PHASE_REDUCE: _ClassVar[Phase]
    PHASE_ENCODE: _ClassVar[Phase]
WORKER_STATE_UNSPECIFIED: WorkerState
WORKER_STATE_RUNNING: WorkerState
WORKER_STATE_WAITING: WorkerState
WORKER_STATE_BLOCKED: WorkerState
WORKER_STATE_IO_WAIT: WorkerState
CAUSE_UNSPECIFIED: Cause
CAUSE_LOCK: Cause
CAUSE_GIL: Cause
CAUSE_COLLECTION: Cause
CAUSE_SLEEP: Cause
CAUSE_IO: Cause
CAUSE_STALL: Cause
PHASE_UNSPECIFIED: Phase
PHASE_LOAD: Phase
PHASE_MAP: Phase
PHASE_MERGE: Phase
PHASE_REDUCE: Phase
PHASE_ENCODE: Phase

class Spans(_message.Message):
    __slots__ = ("workers", "starts", "ends", "cpu_seconds", "states", "causes", "phases", "jobs")
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    CAUSES_FIELD_NUMBER: _ClassVar[int]
    PHASES_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    workers: _containers.RepeatedScalarFieldContainer[int]
    starts: _containers.RepeatedScalarFieldContainer[float]
    ends: _containers.RepeatedScalarFieldContainer[float]
    cpu_seconds: _containers.RepeatedScalarFieldContainer[float]
    states: _containers.RepeatedScalarFieldContainer[WorkerState]
    causes: _containers.RepeatedScalarFieldContainer[Cause]
    phases: _containers.RepeatedScalarFieldContainer[Phase]
    jobs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, workers: _Optional[_Iterable[int]] = ..., starts: _Optional[_Iterable[float]] = ..., ends: _Optional[_Iterable[float]] = ..., cpu_seconds: _Optional[_Iterable[float]] = ..., states: _Optional[_Iterable[_Union[WorkerState, str]]] = ..., causes: _Optional[_Iterable[_Union[Cause, str]]] = ..., phases: _Optional[_Iterable[_Union[Phase, str]]] = ..., jobs: _Optional[_Iterable[int]] = ...) -> None: ...

class JobLabel(_message.Message):
    __slots__ = ("id", "name")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Diagnosis(_message.Message):
    __slots__ = ("kind", "finding", "advice")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Diagnosis.Kind]
        KIND_GIL: _ClassVar[Diagnosis.Kind]
        KIND_LOCK_CONTENTION: _ClassVar[Diagnosis.Kind]
        KIND_COLLECTION_PAUSES: _ClassVar[Diagnosis.Kind]
        KIND_STRAGGLER: _ClassVar[Diagnosis.Kind]
        KIND_IO_WAIT: _ClassVar[Diagnosis.Kind]
        KIND_TOO_FEW_CORES: _ClassVar[Diagnosis.Kind]
        KIND_SHARED_WORKERS: _ClassVar[Diagnosis.Kind]
        KIND_TOO_FEW_ITEMS: _ClassVar[Diagnosis.Kind]
        KIND_RETRIES: _ClassVar[Diagnosis.Kind]
    KIND_UNSPECIFIED: Diagnosis.Kind
    KIND_GIL: Diagnosis.Kind
    KIND_LOCK_CONTENTION: Diagnosis.Kind
    KIND_COLLECTION_PAUSES: Diagnosis.Kind
    KIND_STRAGGLER: Diagnosis.Kind
    KIND_IO_WAIT: Diagnosis.Kind
    KIND_TOO_FEW_CORES: Diagnosis.Kind
    KIND_SHARED_WORKERS: Diagnosis.Kind
    KIND_TOO_FEW_ITEMS: Diagnosis.Kind
    KIND_RETRIES: Diagnosis.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    kind: Diagnosis.Kind
    finding: str
    advice: str
    def __init__(self, kind: _Optional[_Union[Diagnosis.Kind, str]] = ..., finding: _Optional[str] = ..., advice: _Optional[str] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("seconds", "cpu_seconds", "parallelism", "shares", "diagnoses", "partial")
    class Share(_message.Message):
        __slots__ = ("phase", "state", "cause", "seconds")
        PHASE_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        phase: Phase
        state: WorkerState
        cause: Cause
        seconds: float
        def __init__(self, phase: _Optional[_Union[Phase, str]] = ..., state: _Optional[_Union[WorkerState, str]] = ..., cause: _Optional[_Union[Cause, str]] = ..., seconds: _Optional[float] = ...) -> None: ...
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PARALLELISM_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSES_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    seconds: float
    cpu_seconds: float
    parallelism: float
    shares: _containers.RepeatedCompositeFieldContainer[Profile.Share]
    diagnoses: _containers.RepeatedCompositeFieldContainer[Diagnosis]
    partial: bool
    def __init__(self, seconds: _Optional[float] = ..., cpu_seconds: _Optional[float] = ..., parallelism: _Optional[float] = ..., shares: _Optional[_Iterable[_Union[Profile.Share, _Mapping]]] = ..., diagnoses: _Optional[_Iterable[_Union[Diagnosis, _Mapping]]] = ..., partial: _Optional[bool] = ...) -> None: ...

class LoadPoint(_message.Message):
    __slots__ = ("time", "finished", "failed", "p50_seconds", "p95_seconds", "p99_seconds", "queued", "running")
    TIME_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    P50_SECONDS_FIELD_NUMBER: _ClassVar[int]
    P95_SECONDS_FIELD_NUMBER: _ClassVar[int]
    P99_SECONDS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    time: _timestamp_pb2.Timestamp
    finished: int
    failed: int
    p50_seconds: float
    p95_seconds: float
    p99_seconds: float
    queued: int
    running: int
    def __init__(self, time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., finished: _Optional[int] = ..., failed: _Optional[int] = ..., p50_seconds: _Optional[float] = ..., p95_seconds: _Optional[float] = ..., p99_seconds: _Optional[float] = ..., queued: _Optional[int] = ..., running: _Optional[int] = ...) -> None: ...
