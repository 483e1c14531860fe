// The calls that show what the workers have been doing, apart from gRPC. Any thread may call any
// method; all may wait for the disk.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "server/activity/job_stats.h"
#include "server/activity/recorder.h"
#include "server/posix/random.h"
#include "server/store/store.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

class Insight {
 public:
  Insight(store::Store& store, activity::Recorder& recorder, activity::JobStats& stats,
          size_t workers)
      : store_(store), recorder_(recorder), stats_(stats), workers_(workers) {}

  absl::Status Serve(const v1::GetActivityRequest& request, v1::GetActivityResponse& response);
  absl::Status Serve(const v1::ExplainJobRequest& request, v1::ExplainJobResponse& response);
  absl::Status Serve(const v1::GetLoadRequest& request, v1::GetLoadResponse& response);

  activity::Recorder& recorder() { return recorder_; }
  activity::JobStats& stats() { return stats_; }

 private:
  store::Store& store_;
  activity::Recorder& recorder_;
  activity::JobStats& stats_;
  const size_t workers_;
  // Starts every cursor, and so tells those of an earlier daemon.
  const std::string instance_ = posix::RandomHex(4) + "-";
};

}  // namespace treadle::api
