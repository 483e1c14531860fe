// The calls that show what the workers have been doing.
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/activity/profile.h"
#include "server/activity/wall_clock.h"
#include "server/api/handlers/handlers.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

using activity::Nanos;
using activity::Span;
using activity::ToSeconds;
using View = activity::Recorder::View;

// A page stays under gRPC's default limit, even if each of its jobs has the longest name.
constexpr size_t kSpansPerPage = 40'000;
constexpr size_t kJobsPerPage = 8'000;

struct Window {
  Nanos start = std::numeric_limits<Nanos>::max();
  Nanos end = 0;

  bool empty() const { return start >= end; }
  bool Overlaps(const Span& span) const { return !empty() && span.start < end && span.end > start; }
};

template <typename Visit>
void ForEachSpan(const View& view, const Visit& visit) {
  std::ranges::for_each(view.timeline.ended(), visit);
  std::ranges::for_each(view.open, visit);
}

Window WindowOf(const View& view, store::JobId job) {
  Window window;
  ForEachSpan(view, [&](const Span& span) {
    if (span.job == job)
      window = {std::min(window.start, span.start), std::max(window.end, span.end)};
  });
  return window;
}

google::protobuf::Timestamp ToTimestamp(Nanos time) {
  return google::protobuf::util::TimeUtil::NanosecondsToTimestamp(activity::ToWallTime(time));
}

// Fills in a response's spans, and gathers their jobs.
class Pager {
 public:
  explicit Pager(Nanos origin) : origin_(origin) {}

  void Add(const Span& span, v1::Spans& spans) {
    const auto [place, added] = places_.try_emplace(span.job, jobs_.size() + 1);
    if (added) jobs_.push_back(span.job);
    spans.add_workers(span.worker);
    spans.add_starts(ToSeconds(span.start - origin_));
    spans.add_ends(ToSeconds(span.end - origin_));
    spans.add_cpu_seconds(ToSeconds(span.cpu));
    spans.add_states(span.state());
    spans.add_causes(span.cause);
    spans.add_phases(span.phase);
    spans.add_jobs(place->second);
    ++spans_;
  }

  bool full() const { return spans_ >= kSpansPerPage || jobs_.size() >= kJobsPerPage; }
  const std::vector<store::JobId>& jobs() const { return jobs_; }

 private:
  const Nanos origin_;
  size_t spans_ = 0;
  std::vector<store::JobId> jobs_;
  std::unordered_map<store::JobId, uint32_t> places_{{0, 0}};
};

}  // namespace

absl::Status GetActivity(Backend& backend, const v1::GetActivityRequest& request,
                         v1::GetActivityResponse& response) {
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("seconds", request.seconds()));
  const std::string prefix = backend.instance + "-";
  uint64_t next = 0;
  if (std::string_view cursor = request.cursor(); !absl::ConsumePrefix(&cursor, prefix)) {
    response.set_restarted(!cursor.empty());
  } else if (!absl::SimpleAtoi(cursor, &next)) {
    return absl::InvalidArgumentError("the cursor is malformed");
  }
  store::JobId job = 0;
  bool final = false;
  if (!request.job_id().empty()) {
    ABSL_RETURN_IF_ERROR(backend.store.Read([&](store::Reader& reader) {
      job = reader.Resolve(request.job_id());
      final = store::IsFinal(reader.Status(job).state());
    }));
  }

  const Nanos origin = backend.recorder.start();
  Pager pager(origin);
  backend.recorder.Read([&](const View& view) {
    Window window = job != 0 ? WindowOf(view, job) : Window{view.timeline.complete_from(), 0};
    if (!final) window.end = view.now;
    if (request.has_seconds()) {
      window.start =
          std::max(window.start, view.now - concurrent::Seconds(request.seconds()).count());
    }
    if (window.empty()) window = {view.now, view.now};
    response.set_start(ToSeconds(window.start - origin));
    response.set_end(ToSeconds(window.end - origin));

    const uint64_t first = view.timeline.dropped();
    const uint64_t end = first + view.timeline.ended().size();
    for (next = std::clamp(next, first, end); next < end && !pager.full(); ++next) {
      const Span& span = view.timeline.ended()[next - first];
      if (window.Overlaps(span)) pager.Add(span, *response.mutable_spans());
    }
    response.set_more(next < end);
    for (const Span& span : view.open) {
      if (next == end && window.Overlaps(span)) pager.Add(span, *response.mutable_open_spans());
    }
  });
  response.set_cursor(absl::StrCat(prefix, next));
  *response.mutable_origin() = ToTimestamp(origin);
  return backend.store.Read([&](store::Reader& reader) {
    for (const store::JobId each : pager.jobs()) *response.add_jobs() = reader.Label(each);
  });
}

absl::Status ExplainJob(Backend& backend, const v1::ExplainJobRequest& request,
                        v1::ExplainJobResponse& response) {
  activity::Subject subject{.workers = backend.info.workers()};
  v1::Job status;
  ABSL_RETURN_IF_ERROR(backend.store.Read([&](store::Reader& reader) {
    subject.job = reader.Resolve(request.job_id());
    status = reader.Status(subject.job);
    response.set_failed_items(status.failed_items());
    for (v1::Attempt& attempt : reader.EarlierAttempts(subject.job)) {
      *response.add_earlier_attempts() = std::move(attempt);
    }
  }));
  subject.has_items = status.kind() != v1::JOB_KIND_CALL;
  if (status.has_total()) subject.items = status.total();

  std::vector<Span> spans;
  google::protobuf::Timestamp complete_from;
  backend.recorder.Read([&](const View& view) {
    const Window window = WindowOf(view, subject.job);
    ForEachSpan(view, [&](const Span& span) {
      if (window.Overlaps(span)) spans.push_back(span);
    });
    complete_from = ToTimestamp(view.timeline.complete_from());
  });
  if (spans.empty()) return absl::OkStatus();
  *response.mutable_profile() = activity::MakeProfile(subject, spans);
  const auto& earlier = response.earlier_attempts();
  const auto& began = earlier.empty() ? status.start_time() : earlier[0].start_time();
  response.mutable_profile()->set_partial(began.seconds() != 0 && began < complete_from);
  return absl::OkStatus();
}

absl::Status GetLoad(Backend& backend, const v1::GetLoadRequest& /*request*/,
                     v1::GetLoadResponse& response) {
  for (const activity::JobStats::Second& second : backend.stats.History(activity::Now())) {
    v1::LoadPoint& point = *response.add_points();
    *point.mutable_time() = ToTimestamp(second.end);
    point.set_finished(second.finished);
    point.set_failed(second.failed);
    point.set_p50_seconds(second.latency[0]);
    point.set_p95_seconds(second.latency[1]);
    point.set_p99_seconds(second.latency[2]);
    point.set_queued(second.most.queued);
    point.set_running(second.most.running);
  }
  const activity::JobStats::Depth depth = backend.stats.totals().depth;
  response.set_queued(depth.queued);
  response.set_running(depth.running);
  return absl::OkStatus();
}

}  // namespace treadle::api
