#include "server/engine/core/task.h"

#include "server/engine/core/job.h"

namespace treadle::engine {

JobGroup JobGroup::Of(const Job& job) {
  return {.queue = job.options().queue(),
          .priority = job.options().priority(),
          .durable = !job.attempt().not_durable()};
}

bool HeldJobs::Covers(const Job& job) const {
  if ((!all && groups.empty()) || job.is_lane()) return false;
  const auto group = groups.find(JobGroup::Of(job));
  return all || (group != groups.end() && job.id() >= group->second);
}

void TurnOrder::SetHold(HeldJobs hold) {
  hold_ = std::move(hold);
  std::deque<Task> tasks = std::exchange(held_, {});
  for (; !empty(); pop()) tasks.push_back(std::move(front()));
  for (Task& task : tasks) push(std::move(task));
}

void TurnOrder::push(Task task) {
  if (hold_.Covers(*task.job)) return held_.push_back(std::move(task));
  const v1::JobOptions& options = task.job->options();
  Level& level = levels_[options.priority()];
  const auto [line, added] = level.lines.try_emplace({options.queue(), task.opens_job});
  if (added) level.turns.push_back(line);
  line->second.push_back(std::move(task));
  ++size_;
}

void TurnOrder::pop() {
  Level& level = levels_.begin()->second;
  const Lines::iterator line = level.turns.front();
  level.turns.pop_front();
  line->second.pop_front();
  --size_;
  if (line->second.empty()) {
    level.lines.erase(line);
  } else {
    level.turns.push_back(line);
  }
  if (level.lines.empty()) levels_.erase(levels_.begin());
}

}  // namespace treadle::engine
