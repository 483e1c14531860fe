// The handler of each method of JobService. What each does is in service.proto.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "server/api/call.h"

namespace treadle::api {

// A handler is a function of one of these three types. Any of them may wait for the disk.

template <typename Request, typename Response>
using Answers = absl::Status(Backend&, const Request&, Response&);

// Unless it returns an error, it calls the Done once, from any thread. The messages last until
// then, but the context does not.
template <typename Request, typename Response>
using AnswersLater = absl::Status(const CallContext&, const Request&, Response&,
                                  const coordinator::Done&);

// For a method with a stream of requests or responses. See Handler.
using StartsCall = std::unique_ptr<Call>(CallContext);

// jobs.cc
AnswersLater<v1::GetServerInfoRequest, v1::GetServerInfoResponse> GetServerInfo;
AnswersLater<v1::SubmitJobsRequest, v1::SubmitJobsResponse> SubmitJobs;
AnswersLater<v1::GetJobRequest, v1::GetJobResponse> GetJob;
AnswersLater<v1::ListJobsRequest, v1::ListJobsResponse> ListJobs;
AnswersLater<v1::CancelJobRequest, v1::CancelJobResponse> CancelJob;
AnswersLater<v1::RetryJobRequest, v1::RetryJobResponse> RetryJob;

// queues.cc
StartsCall TakeResults;
AnswersLater<v1::SettleDeliveriesRequest, v1::SettleDeliveriesResponse> SettleDeliveries;
AnswersLater<v1::AckJobRequest, v1::AckJobResponse> AckJob;
AnswersLater<v1::NackJobRequest, v1::NackJobResponse> NackJob;
AnswersLater<v1::SetQueuePausedRequest, v1::SetQueuePausedResponse> SetQueuePaused;

// results.cc
StartsCall ReadResult;
StartsCall ReadErrors;
StartsCall ReadLog;
Answers<v1::MarkReadRequest, v1::MarkReadResponse> MarkRead;

// blobs.cc
StartsCall UploadBlob;
StartsCall DownloadBlob;

// activity.cc
Answers<v1::GetActivityRequest, v1::GetActivityResponse> GetActivity;
Answers<v1::ExplainJobRequest, v1::ExplainJobResponse> ExplainJob;
Answers<v1::GetLoadRequest, v1::GetLoadResponse> GetLoad;

// watch.cc, session.cc, stream.cc and files.cc
StartsCall WatchJobs;
StartsCall OpenSession;
StartsCall OpenStream;
Answers<v1::FindFilesRequest, v1::FindFilesResponse> FindFiles;

// Puts a small blob's bytes in the batch, which spares the client a request. If the blob is large,
// or unreadable, the client will make one after all.
void EmbedBlob(const store::Blobs& blobs, v1::ResultBatch& batch);

}  // namespace treadle::api
