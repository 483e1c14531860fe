"""client.put(): uploaded once, loaded once, and mapped where it can be."""

import dataclasses
import enum
import os
import sys

import numpy as np
import pyarrow as pa
import pytest

import treadle
from tests.harness import ROOT, write_files


def backing_file(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, permissions, *_, name = line.split()
            first, end = (int(it, 16) for it in span.split("-"))
            if first <= address < end:
                return permissions, os.path.basename(os.path.dirname(name))
    return None


@pytest.mark.threads_only
def test_a_handle_arrives_as_one_value_wherever_it_is(start):
    daemon = start()
    with daemon.connect() as client:
        handle = client.put({"words": list(map(str, range(50_000)))})
        jobs = [
            client.submit(id, handle),
            client.submit(lambda *, deep: id(deep[0]["it"]), deep=[{"it": handle}]),
            client.submit(lambda: id(handle)),
        ]
        ids = {*client.map(id, [handle] * 200).result(), *(job.result() for job in jobs)}
        with client.executor() as pool:
            ids |= set(pool.map(id, [handle] * 20))
        assert len(ids) == 1
        assert client.submit(lambda it: it["words"][-1], handle).result() == "49999"
    assert len(list((daemon.folder / "blobs").iterdir())) == 1


def test_an_array_is_mapped_read_only_and_aligned(client):
    def look(it):
        return [
            (
                backing_file(each.ctypes.data),
                each.flags.writeable,
                each.ctypes.data % 64,
                each.sum(),
            )
            for each in it
        ]

    arrays = [np.arange(1001, dtype=np.int8), np.asfortranarray(np.ones((300, 7)))]
    assert client.submit(look, client.put(arrays)).result() == [
        (("r--s", "blobs"), False, 0, each.sum()) for each in arrays
    ]
    odd = [np.arange(10)[::3], np.array([]), np.array([None, "a"])]
    assert client.submit(lambda it: [*map(list, it)], client.put(odd)).result() == [*map(list, odd)]


@pytest.mark.unsanitized
def test_an_arrow_table_is_mapped(start):
    def look(table):
        return backing_file(table["n"].chunk(0).buffers()[1].address), table.to_pydict()

    table = pa.table({"n": range(1000), "word": ["é", None] * 500})
    with start(f"--python={ROOT}/.envs/jobs/bin/python").connect() as client:
        assert client.submit(look, client.put(table)).result() == (
            ("r--s", "blobs"),
            table.to_pydict(),
        )


def test_a_scripts_classes_in_it_are_the_jobs_and_the_clients(client):
    class Kind(enum.Enum):
        A = 1

    @dataclasses.dataclass
    class Model:
        kind: Kind

    handle = client.put(Model(Kind.A))
    for _ in range(2):
        checked = client.submit(
            lambda it: isinstance(it, Model) and it.kind is Kind.A and it, handle
        )
        assert checked.result() == Model(Kind.A)


def test_it_brings_its_modules_and_works_in_a_runtime(start, script, folder):
    write_files(folder, {"model.py": "class Model:\n    size = 3"})
    source = """
        import model
        handle = client.put(model.Model())
        for view in (client, client.options(runtime="plain")):
            print(view.submit(getattr, handle, "size").result())
    """
    assert script(source, address=start(f"--runtime=plain={sys.executable}").address) == "3\n3\n"


def test_it_lives_while_a_job_or_a_client_holds_it(start):
    daemon = start()
    with daemon.connect() as client:
        client.pause()
        array = np.arange(100_000)
        handle = client.put(array)
        job = client.submit(np.sum, handle)
        (blob,) = (daemon.folder / "blobs").iterdir()
        daemon.kill()
        daemon.start()  # Its sweep takes every upload that no job holds, once one has claimed it.
        client.resume()
        assert job.result() == array.sum()

        blob.unlink()
        assert client.submit(len, handle).result() == len(array)
        blob.unlink()
        array[0] = 5
        with pytest.raises(treadle.SerializationError, match="changed since put"):
            client.submit(len, handle)


@pytest.mark.parametrize("dtype", ["M8[s]", ">m8[ns]"])
def test_an_array_of_times_is_mapped_too(client, dtype):
    array = np.arange(6).astype(dtype).reshape(2, 3)
    look = client.submit(lambda it: (it.flags.writeable, it.dtype.str, it), client.put(array))
    writeable, seen, copy = look.result()
    assert (writeable, seen, copy.tolist()) == (False, array.dtype.str, array.tolist())
