#include "server/activity/timeline.h"

#include <algorithm>

namespace treadle::activity {
namespace {

// A running span has one share of a core for all its length, so it must not grow for ever.
constexpr Nanos kLongestRun = kSecond;

bool Continues(const Span& span, const Span& next) {
  return span.job == next.job && span.phase == next.phase && span.cause == next.cause &&
         (span.cause != v1::CAUSE_UNSPECIFIED || span.length() < kLongestRun);
}

}  // namespace

Timeline::Timeline(size_t workers, size_t capacity, Nanos start)
    : workers_(workers), capacity_(capacity), complete_from_(start) {
  for (uint32_t worker = 0; worker < workers; ++worker) {
    rows_.push_back({.last = {.start = start, .worker = worker}});
  }
}

uint32_t Timeline::Take(uint32_t preferred, Nanos time) {
  const auto is_free = [time](const Row& row) { return !row.taken && row.last.start <= time; };
  const auto worker =
      preferred < workers_ && is_free(rows_[preferred])
          ? preferred
          : static_cast<uint32_t>(std::ranges::find_if(rows_, is_free) - rows_.begin());
  if (worker == rows_.size()) rows_.push_back({.last = {.start = time, .worker = worker}});
  Row& row = rows_[worker];
  row.taken = true;
  row.last.end = time;
  if (worker < workers_) totals_.by_state[v1::WORKER_STATE_WAITING] += row.last.length();
  return worker;
}

void Timeline::Add(const Span& span) {
  totals_.by_state.at(span.state()) += span.length();
  totals_.cpu += span.cpu;
  Span& last = rows_.at(span.worker).last;
  if (!Continues(last, span)) return End(std::exchange(last, span));
  last.end = span.end;
  last.cpu += span.cpu;
  if (span.item_plus_one != 0) last.item_plus_one = span.item_plus_one;
}

void Timeline::Release(uint32_t worker) {
  Row& row = rows_.at(worker);
  row.taken = false;
  End(std::exchange(row.last, {.start = row.last.end, .worker = worker}));
}

void Timeline::End(const Span& span) {
  if (span.length() == 0) return;
  ended_.push_back(span);
  if (ended_.size() <= capacity_) return;
  complete_from_ = std::max(complete_from_, ended_.front().end);
  ended_.pop_front();
  ++dropped_;
}

std::vector<Span> Timeline::Open(Nanos now) const {
  std::vector<Span> open;
  for (const Row& row : rows_) {
    Span span = row.last;
    // A row beyond the workers is no idle worker.
    if (!row.taken) span.end = span.worker < workers_ ? now : span.start;
    if (span.length() > 0) open.push_back(span);
  }
  return open;
}

Timeline::Totals Timeline::TotalsAt(Nanos now) const {
  Totals totals = totals_;
  for (size_t worker = 0; worker < workers_; ++worker) {
    const Row& row = rows_[worker];
    if (!row.taken) totals.by_state[v1::WORKER_STATE_WAITING] += now - row.last.start;
  }
  return totals;
}

}  // namespace treadle::activity
