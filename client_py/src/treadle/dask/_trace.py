"""All hosts' spans in Chrome's trace format, as a daemon's /trace.json has its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from treadle._api.activity import Span


def to_trace(hosts: Mapping[str, Sequence[Span]]) -> dict[str, Any]:
    origin = min((span.start for spans in hosts.values() for span in spans), default=0.0)
    events = [
        {"pid": process, **event}
        for process, (host, spans) in enumerate(hosts.items(), 1)
        for event in _events(host, spans, origin)
    ]
    return {"displayTimeUnit": "ms", "traceEvents": events}


def _events(host: str, spans: Sequence[Span], origin: float) -> Iterator[dict[str, Any]]:
    # Perfetto takes thread 0 for the idle task, and a thread with a process's number for its main.
    first_thread = 1 << 16
    yield {"ph": "M", "name": "process_name", "tid": 0, "args": {"name": host}}
    for worker in sorted({span.worker for span in spans}):
        args = {"name": f"worker {worker}"}
        yield {"ph": "M", "name": "thread_name", "tid": first_thread + worker, "args": args}
    for span in spans:
        # Whole microseconds, since neighbours that overlap by a rounding error would be nested.
        start, end = (round((each - origin) * 1e6) for each in (span.start, span.end))
        share = span.cpu / (span.end - span.start) if span.phase and end > start else None
        about = {"job": span.job_name, "phase": span.phase, "cause": span.cause, "cpu_share": share}
        yield {
            "ph": "X",
            "name": span.state,
            "cat": span.state,
            "tid": first_thread + span.worker,
            "ts": start,
            "dur": end - start,
            "args": {name: value for name, value in about.items() if value is not None},
        }
