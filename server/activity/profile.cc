#include "server/activity/profile.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace treadle::activity {
namespace {

using Diagnosis = v1::Diagnosis;

// In less time than this there are too few samples, and too little to gain.
constexpr Nanos kLeastLoss = 50 * kMillisecond;

// How the job's time relates to that of the other workers.
struct Overlap {
  Nanos first = std::numeric_limits<Nanos>::max();
  Nanos last = 0;
  Nanos others = 0;  // What other jobs had of the workers meanwhile.
  Nanos absent = 0;  // No worker had the job, though one was free.
  // Few workers had it while others were free, by the phase and item of one of them.
  std::map<std::pair<v1::Phase, uint64_t>, Nanos> thin;

  Nanos length() const { return std::max<Nanos>(last - first, 0); }
};

Overlap Sweep(const Subject& subject, std::span<const Span> spans) {
  Overlap overlap;
  std::vector<std::tuple<Nanos, bool, const Span*>> edges;  // Ends come before starts.
  for (const Span& span : spans) {
    if (span.job == 0 || span.length() <= 0) continue;
    edges.emplace_back(span.start, true, &span);
    edges.emplace_back(span.end, false, &span);
    if (span.job != subject.job) continue;
    overlap.first = std::min(overlap.first, span.start);
    overlap.last = std::max(overlap.last, span.end);
  }
  std::ranges::sort(edges);

  const size_t few =
      subject.items < subject.workers ? subject.items : std::max<size_t>(1, subject.workers / 2);
  std::set<const Span*> own;
  int64_t others = 0;
  Nanos previous = 0;
  for (const auto& [time, starts, span] : edges) {
    const Nanos passed = time - std::exchange(previous, time);
    const bool during = time > overlap.first && time <= overlap.last;
    if (during) overlap.others += passed * others;
    if (during && own.size() + others < subject.workers) {
      if (own.empty()) {
        overlap.absent += passed;
      } else if (own.size() <= few) {
        overlap.thin[{(*own.begin())->phase, (*own.begin())->item_plus_one}] += passed;
      }
    }
    if (span->job != subject.job) {
      others += starts ? 1 : -1;
    } else if (starts) {
      own.insert(span);
    } else {
      own.erase(span);
    }
  }
  return overlap;
}

std::string Amount(Nanos part, Nanos whole) {
  return absl::StrFormat("%.2f s (%.0f%%)", ToSeconds(part),
                         100 * ToSeconds(part) / ToSeconds(whole));
}

// Collects the losses that are large enough to tell.
class Findings {
 public:
  void Consider(Diagnosis::Kind kind, Nanos loss, Nanos whole, double least_share,
                std::string_view before, std::string_view after, std::string_view advice) {
    if (loss < kLeastLoss || ToSeconds(loss) < least_share * ToSeconds(whole)) return;
    Diagnosis& diagnosis = by_loss_.emplace(loss, Diagnosis())->second;
    diagnosis.set_kind(kind);
    diagnosis.set_finding(absl::StrCat(before, Amount(loss, whole), after));
    diagnosis.set_advice(advice);
  }

  void MoveTo(v1::Profile& profile) {
    for (auto& [loss, diagnosis] : by_loss_) *profile.add_diagnoses() = std::move(diagnosis);
  }

 private:
  std::multimap<Nanos, Diagnosis, std::greater<>> by_loss_;
};

void ConsiderStraggler(const Subject& subject, const Overlap& overlap, Nanos blocked,
                       Findings& findings) {
  if (overlap.thin.empty()) return;
  std::map<v1::Phase, Nanos> by_phase;
  for (const auto& [where, time] : overlap.thin) by_phase[where.first] += time;
  const auto by_time = [](const auto& entry) { return entry.second; };
  const auto [phase, loss] = *std::ranges::max_element(by_phase, {}, by_time);
  const uint64_t item = std::ranges::max_element(overlap.thin, {}, by_time)->first.second;

  // Workers that take turns at a lock also finish one after another.
  if (blocked >= loss / 2) return;

  Diagnosis::Kind kind = Diagnosis::KIND_STRAGGLER;
  std::string what = "on a straggling chunk";
  std::string_view advice = "Split the slowest items, or put them first.";
  if (phase == v1::PHASE_MAP && subject.items < 2 * subject.workers) {
    kind = Diagnosis::KIND_TOO_FEW_ITEMS;
    what = absl::StrCat("with ", subject.items, subject.items == 1 ? " item" : " items", " for ",
                        subject.workers, " workers");
    advice =
        "An item runs on one worker. Cut the work into several times as many items as there are "
        "workers.";
  } else if (phase == v1::PHASE_MAP) {
    if (item != 0) absl::StrAppend(&what, " around item ", item - 1);
  } else if (phase == v1::PHASE_LOAD) {
    what = "on the loading of its function or input";
    advice = "Imports, large captured values and files that are not UTF-8 load on one worker.";
  } else if (phase == v1::PHASE_ENCODE) {
    what = "on the pickling of results";
    advice = "Return less, or spread the large values over more items.";
  } else {
    what = "on a straggling part of the keys";
    advice = "One key has most of the work. Give the job a combine function, or split that key.";
  }
  findings.Consider(kind, loss, overlap.length(), 0.3, "Workers stood idle for ",
                    absl::StrCat(" of the job, ", what, "."), advice);
}

}  // namespace

v1::Profile MakeProfile(const Subject& subject, std::span<const Span> spans) {
  std::map<std::tuple<v1::Phase, v1::WorkerState, v1::Cause>, Nanos> shares;
  std::array<Nanos, v1::Cause_ARRAYSIZE> by_cause{};
  Nanos busy = 0;
  Nanos cpu = 0;
  Nanos coreless = 0;
  for (const Span& span : spans) {
    if (span.job != subject.job) continue;
    shares[{span.phase, span.state(), span.cause}] += span.length();
    by_cause.at(span.cause) += span.length();
    busy += span.length();
    cpu += span.cpu;
    if (span.cause == v1::CAUSE_UNSPECIFIED) coreless += span.length() - span.cpu;
  }
  const Overlap overlap = Sweep(subject, spans);

  v1::Profile profile;
  profile.set_seconds(ToSeconds(overlap.length()));
  profile.set_cpu_seconds(ToSeconds(cpu));
  if (overlap.length() > 0) profile.set_parallelism(profile.cpu_seconds() / profile.seconds());
  for (const auto& [key, time] : shares) {
    v1::Profile::Share& share = *profile.add_shares();
    share.set_phase(std::get<v1::Phase>(key));
    share.set_state(std::get<v1::WorkerState>(key));
    share.set_cause(std::get<v1::Cause>(key));
    share.set_seconds(ToSeconds(time));
  }

  constexpr std::string_view kSpent = "Workers spent ";
  Findings findings;
  findings.Consider(Diagnosis::KIND_GIL, by_cause[v1::CAUSE_GIL], busy, 0.05,
                    "The GIL is on: workers spent ", " waiting for it.",
                    "Start the daemon without --gil on. If an extension turned it on, the job's "
                    "warning names it.");
  findings.Consider(
      Diagnosis::KIND_LOCK_CONTENTION, by_cause[v1::CAUSE_LOCK], busy, 0.2, kSpent,
      " blocked on locks, or waiting for other threads.",
      "Hold shared locks for less time; a dict or cache that all workers change has one too. If "
      "the job only waits for threads of its own, their work is not recorded: a map shows it.");
  findings.Consider(Diagnosis::KIND_COLLECTION_PAUSES, by_cause[v1::CAUSE_COLLECTION], busy, 0.1,
                    kSpent, " paused for garbage collection.",
                    "Each collection stops every worker. Keep fewer containers alive, avoid "
                    "gc.collect(), or call gc.freeze() after loading large data.");
  findings.Consider(Diagnosis::KIND_IO_WAIT, by_cause[v1::CAUSE_SLEEP] + by_cause[v1::CAUSE_IO],
                    busy, 0.5, kSpent, " sleeping, or waiting for I/O or other processes.",
                    "For work that mostly waits, --workers may well exceed the cores.");
  findings.Consider(Diagnosis::KIND_TOO_FEW_CORES, coreless, busy, 0.35, kSpent,
                    " ready to run, but without a core.",
                    "There are more busy threads than free cores. Lower --workers, or see what "
                    "else is using the machine.");
  findings.Consider(Diagnosis::KIND_RETRIES, overlap.absent, overlap.length(), 0.3, "For ",
                    " the job was on no worker, though one was free.",
                    "That is the pause before a retry, or the start of an engine after a crash. "
                    "See why its attempts or items fail.");
  if (subject.has_items) {
    ConsiderStraggler(subject, overlap, by_cause[v1::CAUSE_LOCK] + by_cause[v1::CAUSE_GIL],
                      findings);
    findings.Consider(Diagnosis::KIND_SHARED_WORKERS, overlap.others, overlap.others + busy, 0.3,
                      kSpent, " on other jobs meanwhile.",
                      "Jobs take turns. A higher priority= puts this one first.");
  }
  findings.MoveTo(profile);
  return profile;
}

}  // namespace treadle::activity
