#include "server/web/trace.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/api/handlers/handlers.h"
#include "server/web/names.h"

namespace treadle::web {
namespace {

using nlohmann::json;

// Whole ones, since neighbours that overlap by a rounding error would be drawn as nested.
int64_t Micros(double seconds) { return std::llround(seconds * 1e6); }

std::string Naming(std::string_view what, uint32_t thread, const std::string& name) {
  return json{{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", thread}, {"args", {{"name", name}}}}
      .dump();
}

}  // namespace

absl::StatusOr<std::string> Trace::Next() {
  v1::GetActivityResponse page;
  ABSL_RETURN_IF_ERROR(api::GetActivity(backend_, request_, page));
  std::string text;
  if (request_.cursor().empty()) {
    text = R"({"displayTimeUnit":"ms","traceEvents":[)" + Naming("process_name", 0, "treadled");
  }
  request_.set_cursor(page.cursor());
  Append(page, page.spans(), text);
  Append(page, page.open_spans(), text);
  done_ = !page.more();
  if (done_) text += "]}\n";
  return text;
}

void Trace::Append(const v1::GetActivityResponse& page, const v1::Spans& spans, std::string& text) {
  for (int i = 0; i < spans.workers_size(); ++i) {
    // Perfetto takes thread 0 for the idle task, and thread 1 for the process's main one.
    const uint32_t thread = spans.workers(i) + 2;
    if (named_workers_.insert(thread).second) {
      absl::StrAppend(&text, ",\n",
                      Naming("thread_name", thread, absl::StrCat("worker ", spans.workers(i))));
    }
    const int64_t start = Micros(std::max(spans.starts(i), page.start()));
    const std::string state = ShortName(v1::WorkerState_Name(spans.states(i)), "WORKER_STATE_");
    json event{{"ph", "X"},
               {"name", state},
               {"cat", state},
               {"pid", 1},
               {"tid", thread},
               {"ts", start},
               {"dur", Micros(std::min(spans.ends(i), page.end())) - start}};
    if (spans.jobs(i) != 0) {
      const v1::JobLabel& job = page.jobs(static_cast<int>(spans.jobs(i)) - 1);
      event["args"] = {{"job_id", job.id()},
                       {"job", job.name()},
                       {"phase", ShortName(v1::Phase_Name(spans.phases(i)), "PHASE_")},
                       {"cpu_share", spans.cpu_seconds(i) / (spans.ends(i) - spans.starts(i))}};
    }
    if (spans.causes(i) != v1::CAUSE_UNSPECIFIED) {
      event["args"]["cause"] = ShortName(v1::Cause_Name(spans.causes(i)), "CAUSE_");
    }
    absl::StrAppend(&text, ",\n", event.dump(-1, ' ', false, json::error_handler_t::replace));
  }
}

}  // namespace treadle::web
