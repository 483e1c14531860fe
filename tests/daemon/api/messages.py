"""Builds and sends the API's messages by hand."""

import pickle

from treadle.v1 import payload_pb2, service_pb2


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
