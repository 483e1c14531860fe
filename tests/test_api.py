"""The gRPC API, as a client in another language meets it."""

import json
import pickle

import grpc
import pytest

import treadle
from tests.harness import run
from treadle._grpc_transport import GrpcTransport
from treadle.v1 import job_pb2, payload_pb2, service_pb2


@pytest.fixture
def api(client):
    transport = GrpcTransport(client.address, None, None)
    yield transport
    transport.close()


def payload(value, **fields):
    data = payload_pb2.Data(embedded=pickle.dumps(value))
    return {"codec": "CODEC_PICKLE", "python_version": "3.14", "data": data, **fields}


def call(**fields):
    return {"call": {"function": payload(abs), "arguments": payload(((-1,), {})), **fields}}


def submit(api, *specs, request_id=""):
    submissions = [{"spec": spec, "request_id": request_id} for spec in specs]
    return api.call("SubmitJobs", service_pb2.SubmitJobsRequest(submissions=submissions)).job_ids


def submit_series(api, numbers, spec=None, **fields):
    series = [pickle.dumps(((number,), {})) for number in numbers]
    spec = spec or call(arguments={"codec": "CODEC_PICKLE", "python_version": "3.14"})
    request = service_pb2.SubmitJobsRequest(
        submissions=[{"spec": spec, "series": series, **fields}]
    )
    return list(api.call("SubmitJobs", request).job_ids)


def test_a_series_that_is_sent_again_makes_no_more_jobs(api, client, queue):
    ids = submit_series(api, [-1, -2, -3], request_id=queue)
    assert submit_series(api, [-1, -2, -3], request_id=queue) == ids
    assert [client.job(each).result() for each in ids] == [1, 2, 3]
    with pytest.raises(treadle.TreadleError, match="already used for a different job"):
        submit_series(api, [-1, -2, -4], request_id=queue)


@pytest.mark.parametrize(
    ("numbers", "fields", "complaint"),
    [
        ([1], {"spec": call()}, "a series is of"),
        ([1], {"spec": {"map": {"function": payload(abs)}}}, "a series is of"),
        ([1], {"rerun": True}, "a series is of"),
        ([1, 10**3000], {}, "limit of 1024 bytes"),
        (range(10_001), {}, "limit of 10000 jobs"),
    ],
)
def test_a_malformed_series_is_refused(api, numbers, fields, complaint):
    with pytest.raises(treadle.TreadleError, match=complaint):
        submit_series(api, numbers, **fields)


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


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "neither a call"),
        ({"call": {}}, "not a pickle payload"),
        ({"map": {"function": payload(abs)}}, "no source"),
        (call(function=payload(abs, bundle="x")), "no blob 'x'"),
        (call(function=payload(abs, data={"blob": {"blob_id": "../treadle.db"}})), "no blob"),
        ({**call(), "options": {"timeout_seconds": float("nan")}}, "timeout must be"),
        ({**call(), "options": {"meta_json": "{"}}, "meta is not JSON"),
        ({**call(), "options": {"queue": "a\nb"}}, "control character"),
        (
            {"map": {"function": payload(abs), "source": {"files": {"files": [{"path": b"x"}]}}}},
            "absolute",
        ),
    ],
)
def test_one_malformed_job_refuses_its_whole_batch(api, client, queue, spec, complaint):
    with pytest.raises(treadle.TreadleError, match=complaint):
        submit(api, {**call(), "options": {"queue": queue}}, spec)
    assert client.jobs(queue=queue) == []


@pytest.mark.parametrize(
    "spec",
    [
        call(function=payload(abs, data={"embedded": b"rubbish"})),
        call(arguments=payload(5)),
        {
            "map": {
                "function": payload(abs),
                "source": {"items": {"blocks": [{"list": payload([1]), "count": 9}]}},
            }
        },
        {
            "map_reduce": {
                "functions": payload(1),
                "source": {"items": {"blocks": [{"list": payload([1]), "count": 1}]}},
            }
        },
    ],
)
def test_a_payload_of_the_wrong_shape_fails_only_its_job(api, client, spec):
    job = client.job(submit(api, spec)[0])
    with pytest.raises((RuntimeError, TypeError, treadle.SerializationError)):
        job.result()
    assert job.status().attempts == 1


def test_bytes_that_are_no_request(client):
    with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary("/treadle.v1.JobService/SubmitJobs")(b"\xff" * 100)
    assert client.submit(abs, -1).result() == 1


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
