"""A malformed request is refused, or fails only its own job."""

import grpc
import pytest

import treadle
from tests.daemon.api.messages import call, payload, submit, submit_series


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
