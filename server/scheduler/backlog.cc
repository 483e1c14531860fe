#include "server/scheduler/backlog.h"

#include <algorithm>

namespace treadle::scheduler {

template <typename Change>
void Backlog::Edit(Kind kind, const std::string& queue, const Change& change) {
  Lines& lines = lines_.at(kind);
  Line& line = lines.by_queue[queue];
  if (!line.waiting.empty()) {
    lines.ready.erase({line.waiting.begin()->first, line.last_turn, queue});
  }
  change(line);
  if (line.waiting.empty()) {
    if (line.out.empty()) lines.by_queue.erase(queue);
    return;
  }
  const int64_t rank = line.waiting.begin()->first;
  size_t ahead = 0;
  for (auto it = line.out.lower_bound(static_cast<int>(-rank)); it != line.out.end(); ++it) {
    ahead += it->second;
  }
  // A call that comes back for a retry has a window of its own: the later ones that have taken its
  // place may wait for room, which a client that reads in order frees only after this one.
  const auto newest = line.newest.find(static_cast<int>(-rank));
  const bool is_back = (kind == kCall || kind == kNestedCall) && newest != line.newest.end() &&
                       line.waiting.begin()->second < newest->second;
  if (ahead < limits_.at(kind).window * (is_back ? 2 : 1) && !paused_.contains(queue)) {
    lines.ready.emplace(rank, line.last_turn, queue);
  }
}

void Backlog::Add(const Entry& entry) {
  Edit(entry.kind, entry.policy->queue,
       [&](Line& line) { line.waiting.emplace(-int64_t{entry.policy->priority}, entry.job); });
}

void Backlog::Withdraw(const Entry& entry) {
  Edit(entry.kind, entry.policy->queue,
       [&](Line& line) { line.waiting.erase({-int64_t{entry.policy->priority}, entry.job}); });
}

std::optional<JobId> Backlog::Take(Kind kind) {
  Lines& lines = lines_.at(kind);
  if (lines.ready.empty() || lines.out >= limits_.at(kind).total) return std::nullopt;
  const std::string queue = std::get<std::string>(*lines.ready.begin());
  JobId taken = 0;
  Edit(kind, queue, [&](Line& line) {
    const auto [rank, job] = line.waiting.extract(line.waiting.begin()).value();
    ++line.out[static_cast<int>(-rank)];
    line.last_turn = ++turns_;
    JobId& newest = line.newest[static_cast<int>(-rank)];
    newest = std::max(newest, taken = job);
  });
  ++lines.out;
  return taken;
}

void Backlog::Release(const Entry& entry) {
  --lines_.at(entry.kind).out;
  Edit(entry.kind, entry.policy->queue, [&](Line& line) {
    if (--line.out[entry.policy->priority] > 0) return;
    line.out.erase(entry.policy->priority);
    line.newest.erase(entry.policy->priority);
  });
}

std::optional<int> Backlog::TopPriority() const {
  std::optional<int> top;
  for (size_t kind = 0; kind < lines_.size(); ++kind) {
    const Lines& lines = lines_.at(kind);
    if (lines.ready.empty() || lines.out >= limits_.at(kind).total) continue;
    top = std::max(top, std::optional(static_cast<int>(-std::get<int64_t>(*lines.ready.begin()))));
  }
  return top;
}

void Backlog::SetPaused(const std::string& queue, bool paused) {
  if (paused) {
    paused_.insert(queue);
  } else {
    paused_.erase(queue);
  }
  for (size_t kind = 0; kind < kKinds; ++kind) Edit(static_cast<Kind>(kind), queue, [](Line&) {});
}

}  // namespace treadle::scheduler
