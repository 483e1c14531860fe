"""The gRPC API, as a client in another language meets it."""

import json
import pickle

import pytest

import treadle
from tests.daemon.api.messages import call, payload, submit, submit_series
from tests.harness import run
from treadle._errors import UploadGone
from treadle.v1 import job_pb2, service_pb2


def test_a_series_that_is_sent_again_makes_no_more_jobs(api, client, queue):
    ids = submit_series(api, [-1, -2, -3], request_id=queue)
    assert submit_series(api, [-1, -2, -3], request_id=queue) == ids
    assert [client.job(each).result() for each in ids] == [1, 2, 3]
    with pytest.raises(treadle.TreadleError, match="already used for a different job"):
        submit_series(api, [-1, -2, -4], request_id=queue)


def test_a_watch_gives_bare_values_whether_they_came_before_it_or_after(api, client, queue):
    (early := client.submit(abs, -1)).result()
    client.pause(queue)
    held = client.options(queue=queue)
    late, large, failed = held.submit(abs, -2), held.submit(bytes, 10**5), held.submit(abs, "")
    ids = [job.id for job in (early, late, large, failed)]
    request = service_pb2.WatchJobsRequest(job_ids=ids, final_only=True, bare_values=True)
    values, others = [], []
    for response in api.stream("WatchJobs", request):
        client.resume(queue)
        others += [update.job.id for update in response.updates]
        for group in response.values:
            values += zip(group.job_ids, map(pickle.loads, group.pickles), strict=True)
    assert values == [(early.id, 1), (late.id, 2)]
    assert sorted(others) == sorted([large.id, failed.id])


def test_health_and_reflection(client):
    target = client.address.replace("unix:", "unix://")
    assert "treadle.v1.JobService" in run("grpcurl", "-plaintext", target, "list").stdout
    check = run("grpcurl", "-plaintext", target, "grpc.health.v1.Health/Check")
    assert json.loads(check.stdout) == {"status": "SERVING"}


def test_one_request_id_twice_in_a_batch_is_one_job(api, queue):
    first, second = submit(api, call(), call(), request_id=queue)
    assert first == second


def test_out_of_band_buffers(api, client):
    buffers = []
    data = pickle.dumps(((pickle.PickleBuffer(b"abc"),), {}), 5, buffer_callback=buffers.append)
    arguments = payload(0, data={"embedded": data}, buffers=[{"embedded": bytes(buffers[0])}])
    (job_id,) = submit(api, call(function=payload(bytes), arguments=arguments))
    assert client.job(job_id).result() == b"abc"


def test_a_blob_comes_back_by_range(api):
    parts = [{"data": b"hello "}, {"data": b"world", "last": True}]
    blob = api.call("UploadBlob", (service_pb2.UploadBlobRequest(**part) for part in parts)).blob_id

    def download(**where):
        request = service_pb2.DownloadBlobRequest(range={"blob_id": blob, **where})
        return b"".join(part.data for part in api.stream("DownloadBlob", request))

    assert download(offset=3, size=5) == b"lo wo"
    with pytest.raises(treadle.TreadleError, match="past the end"):
        download(offset=3, size=2**64 - 1)


def test_a_watch_follows_a_job_to_its_end(api, client, gate):
    job = client.submit(gate.door.wait)
    visitor = gate.next()
    states = []
    for response in api.stream("WatchJobs", service_pb2.WatchJobsRequest(job_ids=[job.id])):
        states.append(response.updates[0].job.state)
        if states[-1] == job_pb2.JOB_STATE_RUNNING:
            visitor.release()
    assert states[-2:] == [job_pb2.JOB_STATE_RUNNING, job_pb2.JOB_STATE_SUCCEEDED]


@pytest.mark.parametrize("over_grpc", [True, False])
def test_a_missing_blob_is_told_from_a_missing_job(api, client, over_grpc):
    transport = api if over_grpc else client._connection.transport
    with pytest.raises(UploadGone) as caught:
        submit(transport, call(function=payload(abs, bundle="abc123")))
    assert caught.value.blob_id == "abc123"
    with pytest.raises(treadle.JobNotFound):
        submit(transport, {**call(), "options": {"parent_id": "00000000-999999"}})
