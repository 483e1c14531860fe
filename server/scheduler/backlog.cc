#include "server/scheduler/backlog.h"

#include <algorithm>

namespace treadle::scheduler {

Backlog::Traits Backlog::Traits::Of(const Policy& policy, const Record& record) {
  if (policy.open_ended) return {.open_ended = true};
  const bool nested = policy.parent != 0;
  if (!policy.exclusive && !record.suspect)
    return {.nested = nested, .has_items = policy.has_items};
  return {.nested = nested, .suspect = !nested && !policy.exclusive, .exclusive = true};
}

Backlog::Limits Backlog::LimitsFor(Traits traits) const {
  if (traits.open_ended) return {};
  Limits limits;
  if (traits.exclusive) {
    // A crash leaves a suspect for each worker, and those that did not cause it may run for long.
    limits.window = limits.total = std::max<size_t>(2, workers_) * (traits.suspect ? 4 : 1);
  } else {
    limits.window = traits.has_items || traits.nested ? std::max<size_t>(8, 2 * workers_)
                                                      : std::max<size_t>(256, 8 * workers_);
    limits.total = 16 * limits.window;
    limits.has_retry_window = !traits.has_items;
  }
  // Their waiting parents could fill a total. They cannot fill a window, since that counts no job
  // of lower priority.
  if (traits.nested) limits.total = SIZE_MAX;
  return limits;
}

template <typename Change>
void Backlog::Edit(Lines& lines, const std::string& queue, const Change& change) {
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
  const auto newest = line.newest.find(static_cast<int>(-rank));
  const bool is_back = lines.limits.has_retry_window && newest != line.newest.end() &&
                       line.waiting.begin()->second < newest->second;
  if (ahead < lines.limits.window * (is_back ? 2 : 1) && !paused_.contains(queue)) {
    lines.ready.emplace(rank, line.last_turn, queue);
  }
}

void Backlog::Add(const Entry& entry) {
  const auto [lines, added] = lines_.try_emplace(entry.traits);
  if (added) lines->second.limits = LimitsFor(entry.traits);
  Edit(lines->second, entry.policy->queue,
       [&](Line& line) { line.waiting.emplace(-int64_t{entry.policy->priority}, entry.job); });
}

void Backlog::Withdraw(const Entry& entry) {
  Edit(lines_.at(entry.traits), entry.policy->queue,
       [&](Line& line) { line.waiting.erase({-int64_t{entry.policy->priority}, entry.job}); });
}

std::optional<JobId> Backlog::Take(bool with_calls) {
  const auto found = std::ranges::find_if(lines_, [with_calls](auto& it) {
    return it.second.has_room() && (with_calls || !it.first.is_call());
  });
  if (found == lines_.end()) return std::nullopt;
  Lines& lines = found->second;
  const std::string queue = std::get<std::string>(*lines.ready.begin());
  JobId taken = 0;
  Edit(lines, queue, [&](Line& line) {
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
  Lines& lines = lines_.at(entry.traits);
  --lines.out;
  Edit(lines, entry.policy->queue, [&](Line& line) {
    if (--line.out[entry.policy->priority] > 0) return;
    line.out.erase(entry.policy->priority);
    line.newest.erase(entry.policy->priority);
  });
}

std::optional<int> Backlog::TopPriority() const {
  std::optional<int> top;
  for (const auto& [traits, lines] : lines_) {
    if (!lines.has_room()) continue;
    top = std::max(top, std::optional(static_cast<int>(-std::get<int64_t>(*lines.ready.begin()))));
  }
  return top;
}

bool Backlog::HasNested() const {
  return std::ranges::any_of(lines_,
                             [](auto& it) { return it.first.nested && it.second.has_room(); });
}

size_t Backlog::CountCalls() const {
  size_t count = 0;
  for (const auto& [traits, lines] : lines_) {
    if (!traits.is_call() || !lines.has_room()) continue;
    for (const auto& [rank, turn, queue] : lines.ready) {
      count += lines.by_queue.at(queue).waiting.size();
      if (count >= workers_) return count;
    }
  }
  return count;
}

void Backlog::SetPaused(const std::string& queue, bool paused) {
  if (paused) {
    paused_.insert(queue);
  } else {
    paused_.erase(queue);
  }
  for (auto& [traits, lines] : lines_) Edit(lines, queue, [](Line&) {});
}

}  // namespace treadle::scheduler
