"""The methods of treadle.v1.JobService that a Connection calls, with their messages' types."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from treadle.v1 import service_pb2 as pb

Request = TypeVar("Request")
Response = TypeVar("Response")


class Method(str, Generic[Request, Response]):
    """A method's name."""


GET_SERVER_INFO = Method[pb.GetServerInfoRequest, pb.GetServerInfoResponse]("GetServerInfo")
SUBMIT_JOBS = Method[pb.SubmitJobsRequest, pb.SubmitJobsResponse]("SubmitJobs")
GET_JOB = Method[pb.GetJobRequest, pb.GetJobResponse]("GetJob")
LIST_JOBS = Method[pb.ListJobsRequest, pb.ListJobsResponse]("ListJobs")
WATCH_JOBS = Method[pb.WatchJobsRequest, pb.WatchJobsResponse]("WatchJobs")
CANCEL_JOB = Method[pb.CancelJobRequest, pb.CancelJobResponse]("CancelJob")
RETRY_JOB = Method[pb.RetryJobRequest, pb.RetryJobResponse]("RetryJob")
READ_RESULT = Method[pb.ReadResultRequest, pb.ReadResultResponse]("ReadResult")
READ_ERRORS = Method[pb.ReadErrorsRequest, pb.ReadErrorsResponse]("ReadErrors")
READ_LOG = Method[pb.ReadLogRequest, pb.ReadLogResponse]("ReadLog")
UPLOAD_BLOB = Method[Iterator[pb.UploadBlobRequest], pb.UploadBlobResponse]("UploadBlob")
DOWNLOAD_BLOB = Method[pb.DownloadBlobRequest, pb.DownloadBlobResponse]("DownloadBlob")
FIND_FILES = Method[pb.FindFilesRequest, pb.FindFilesResponse]("FindFiles")
TAKE_RESULTS = Method[Iterator[pb.TakeResultsRequest], pb.TakeResultsResponse]("TakeResults")
SETTLE_DELIVERIES = Method[pb.SettleDeliveriesRequest, pb.SettleDeliveriesResponse](
    "SettleDeliveries"
)
MARK_READ = Method[pb.MarkReadRequest, pb.MarkReadResponse]("MarkRead")
ACK_JOB = Method[pb.AckJobRequest, pb.AckJobResponse]("AckJob")
NACK_JOB = Method[pb.NackJobRequest, pb.NackJobResponse]("NackJob")
SET_QUEUE_PAUSED = Method[pb.SetQueuePausedRequest, pb.SetQueuePausedResponse]("SetQueuePaused")
GET_ACTIVITY = Method[pb.GetActivityRequest, pb.GetActivityResponse]("GetActivity")
EXPLAIN_JOB = Method[pb.ExplainJobRequest, pb.ExplainJobResponse]("ExplainJob")
