"""What the tests of a cluster share: small jobs, their expected results, and extra hosts."""

import psutil

from tests.harness import write_files


def shadowed(folder, source):
    """The environment of a process in which `import treadle` runs that instead."""
    write_files(folder, {"treadle/__init__.py": source})
    return {"PYTHONPATH": str(folder)}


MISSING = "raise ModuleNotFoundError(\"No module named 'treadle'\")"


def emit(pair):
    return [pair]


def sequential(pairs, combine=None):
    groups = {}
    for key, value in pairs:
        if combine is None:
            groups.setdefault(key, []).append(value)
        else:
            groups[key] = combine(groups[key], value) if key in groups else value
    return groups


def outcome(job):
    """All that a user sees of a job that may fail."""

    def shown(error):
        return type(error), str(error), getattr(error, "__notes__", None)

    try:
        result = job.result()
    except Exception as error:
        result = shown(error)
    else:
        result = [shown(it) if isinstance(it, Exception) else it for it in job]
        result = sorted(result) if job.status().kind == "map_reduce" else result
    errors = [(it.index, it.item, shown(it.exception)) for it in job.errors()]
    return job.status().state, result, errors


def host_of_engine(hosts, pid):
    family = {it.pid for it in psutil.Process(pid).parents()}
    return next(it for it in hosts.workers.values() if it.process.pid in family)
