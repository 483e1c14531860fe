#include "server/web/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "server/web/names.h"

namespace treadle::web {
namespace {

using activity::JobStats;
using activity::ToSeconds;

// A registry for one scrape: the counts themselves are kept where they are made.
class Scrape {
 public:
  void Count(const std::string& name, const std::string& help, auto value,
             const prometheus::Labels& labels = {}) {
    Add(prometheus::BuildCounter(), name, help).Add(labels).Increment(static_cast<double>(value));
  }
  void Gauge(const std::string& name, const std::string& help, auto value,
             const prometheus::Labels& labels = {}) {
    Add(prometheus::BuildGauge(), name, help).Add(labels).Set(static_cast<double>(value));
  }
  void Latencies(const std::string& name, const std::string& help, const JobStats::Totals& jobs) {
    const std::vector bounds(JobStats::kLatencyBounds.begin(), JobStats::kLatencyBounds.end());
    Add(prometheus::BuildHistogram(), name, help)
        .Add({}, bounds)
        .ObserveMultiple({jobs.latencies.begin(), jobs.latencies.end()}, jobs.latency_sum);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  template <typename Metric>
  prometheus::Family<Metric>& Add(prometheus::detail::Builder<Metric> builder,
                                  const std::string& name, const std::string& help) {
    return builder.Name("treadle_" + name).Help(help).Register(registry_);
  }

  prometheus::Registry registry_;
};

}  // namespace

std::string RenderMetrics(api::Backend& backend) {
  const v1::GetServerInfoResponse& info = backend.info;
  const JobStats::Totals jobs = backend.stats.totals();
  activity::Timeline::Totals time;
  backend.recorder.Read(
      [&](const activity::Recorder::View& view) { time = view.timeline.TotalsAt(view.now); });

  Scrape scrape;
  scrape.Count("jobs_submitted_total", "Jobs that were stored, or retried.", jobs.submitted);
  for (const auto state :
       {v1::JOB_STATE_SUCCEEDED, v1::JOB_STATE_FAILED, v1::JOB_STATE_CANCELLED}) {
    scrape.Count("jobs_finished_total", "Jobs that became final.", jobs.finished.at(state),
                 {{"state", ShortName(v1::JobState_Name(state), "JOB_STATE_")}});
  }
  scrape.Gauge("jobs", "Unfinished jobs.", jobs.depth.queued, {{"state", "queued"}});
  scrape.Gauge("jobs", "Unfinished jobs.", jobs.depth.running, {{"state", "running"}});
  scrape.Latencies("job_latency_seconds", "From a job's submission to its outcome.", jobs);

  scrape.Gauge("workers", "The daemon's --workers.", info.workers());
  for (int state = v1::WORKER_STATE_RUNNING; state <= v1::WorkerState_MAX; ++state) {
    scrape.Count("worker_seconds_total", "Workers' time.", ToSeconds(time.by_state.at(state)),
                 {{"state", ShortName(v1::WorkerState_Name(state), "WORKER_STATE_")}});
  }
  scrape.Count("worker_cpu_seconds_total", "Workers' time on a core.", ToSeconds(time.cpu));

  scrape.Gauge("engines", "Live engine processes.", jobs.engine_starts - jobs.engine_exits);
  scrape.Count("engine_starts_total", "Engines started.", jobs.engine_starts);
  scrape.Count("engine_crashes_total", "Engines that ended unasked.", jobs.engine_crashes);
  scrape.Gauge("store_bytes", "All that is in the data folder.", backend.store.bytes());
  scrape.Gauge("build_info", "Always 1.", 1,
               {{"version", info.version()},
                {"python", info.python_version()},
                {"gil", info.gil() ? "on" : "off"}});
  return scrape.Text();
}

}  // namespace treadle::web
