"""Submits jobs to a Dask cluster."""

from treadle._backends.backend import Backend
from treadle._backends.options import JobOptions
from treadle._backends.submission import Function, Submission

from .handle import ClusterHandle
from .server import ClusterServer


class ClusterBackend(Backend):
    server: ClusterServer

    def __init__(self, server: ClusterServer, options: JobOptions, splits: int | None) -> None:
        """`splits` is how many parts a job's input is cut in, if the user has said."""
        super().__init__(server, options)
        self.splits = splits

    def prepare_map_reduce(
        self, mapper: Function, combine: Function | None, reduce: Function | None
    ) -> Submission:
        if self.options.on_error == "return":
            raise ValueError("on_error='return' is for maps, not for a MapReduce")
        return super().prepare_map_reduce(mapper, combine, reduce)

    def _new_job(self, function: Function, *, has_items: bool = False) -> Submission:
        if isinstance(function, str):
            raise TypeError(
                f"a Dask cluster refuses the registered name {function!r}; pass a function"
            )
        if has_items and self.options.timeout is not None:
            raise ValueError(
                "a Dask cluster refuses timeout for a map or a MapReduce, which has no one "
                "running time there; use item_timeout, or result(timeout=) and cancel()"
            )
        return super()._new_job(function, has_items=has_items)

    def _stored(self, job_id: str) -> ClusterHandle:
        return ClusterHandle(self.server, self.server.start(job_id, self.splits))
