"""Runs a function over items, by each of the ways that lead to a worker."""

import pytest

PATHS = ["calls", "map", "lane", "executor", "batches", "runtime", "runtime executor", "mapper"]


def run(client, path, function, items, initializer=None):
    """`[function(item) for item in items]`, by that path."""
    view = client.options(
        initializer=initializer,
        runtime="plain" if "runtime" in path else None,
        retries=int(path == "batches"),  # That keeps an executor out of the lane.
        durable=path != "lane",
    )
    if path in ("calls", "lane"):
        return [job.result() for job in view.submit_many(function, items)]
    if path == "mapper":
        pairs = view.map_reduce(list(enumerate(items)), lambda it: [(it[0], function(it[1]))])
        return [values[0] for _, values in sorted(pairs.result().items())]
    if path in ("map", "runtime"):
        return view.map(function, items).result()
    with view.executor() as pool:
        return list(pool.map(function, items))


every_path = pytest.mark.parametrize("path", PATHS)
