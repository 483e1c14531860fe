"""The same jobs on a Dask cluster. Start with `connect()`; see docs/guides/cluster.md."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"treadle.dask needs Dask ({error}); install the client with its extra `dask`",
        name=error.name,
    ) from None

from ._cluster import Cluster, connect

__all__ = ["Cluster", "connect"]
