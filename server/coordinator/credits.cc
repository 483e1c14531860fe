#include "server/coordinator/credits.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/store/retention_queries.h"
#include "server/wire/launch.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;

constexpr int64_t kMaxAllowance = int64_t{64} << 20;
constexpr int64_t kLargestRow = wire::kMaxEmbeddedResult + 4096;
constexpr auto kLookInterval = std::chrono::milliseconds(100);
// How long jobs wait that hold most of the store themselves, in case somebody frees the rest.
constexpr auto kPatience = std::chrono::seconds(5);
// The same while only a parent could free any, by reading its children.
constexpr auto kPatienceWithParents = std::chrono::seconds(30);

}  // namespace

void Credits::Close(scheduler::EngineId engine) {
  unspent_.erase(engine);
  requests_.remove_if([&](const Request& request) { return request.engine == engine; });
}

void Credits::OnReport(scheduler::EngineId engine, const internal::Report& report) {
  const auto account = unspent_.find(engine);
  if (account == unspent_.end()) return;
  const scheduler::Attempt attempt{.job = report.job(), .fence = report.fence(), .engine = engine};
  if (const auto spent = static_cast<int64_t>(report.spent()); spent > 0) {
    account->second = std::max<int64_t>(account->second - spent, 0);
    if (!report.has_batch()) unmeasured_ += spent;
    if (parts_.scheduler.IsCurrent(attempt)) written_[attempt.job] += spent;
  }
  if (!report.has_needs_credit()) return;
  requests_.push_back({.engine = engine,
                       .attempt = attempt,
                       .ticket = report.needs_credit().ticket(),
                       .bytes = static_cast<int64_t>(report.needs_credit().bytes())});
}

void Credits::Tick() {
  int64_t promised = 0;
  for (const auto& [engine, bytes] : unspent_) promised += bytes;
  parts_.space.Promise(promised);
  const auto is_short = [this](const auto& account) { return 2 * account.second < allowance_; };
  if (requests_.empty() && std::ranges::none_of(unspent_, is_short)) return;
  if (unmeasured_ >= allowance_ / 4) {
    unmeasured_ = 0;
    parts_.store.MeasureScratch();
  }
  Space::Measure measure = parts_.space.Now();
  parts_.retention.Consider(measure);
  capacity_ = std::max(capacity_, measure.capacity);
  allowance_ = std::clamp<int64_t>(
      measure.capacity / std::max<int64_t>(64, 8 * std::ssize(unspent_)), 1, kMaxAllowance);

  const auto give = [&](scheduler::EngineId engine, int64_t bytes, uint64_t ticket) {
    if (!Fits(bytes, measure)) return false;
    measure.room -= bytes;
    parts_.space.Promise(promised += bytes);
    Give(engine, bytes, ticket);
    return true;
  };
  requests_.remove_if([&](const Request& it) { return !parts_.scheduler.IsCurrent(it.attempt); });
  for (auto it = requests_.begin(); it != requests_.end();) {
    const bool fits = Fits(*it, measure);
    if (fits && WouldCrowdTheLog(*it, measure)) {
      ++it;
      continue;
    }
    if (!fits && !it->lets_pass) it->lets_pass = measure.room;
    it->is_behind = fits && !TryPass(it);
    const bool given = fits && !it->is_behind && give(it->engine, it->bytes, it->ticket);
    it = given ? requests_.erase(it) : std::next(it);
  }
  if (!requests_.empty()) return Wait();
  for (const auto& account : unspent_) {
    // Any call may spend it, so it too leaves room for a slow one.
    const int64_t lacking = allowance_ - account.second;
    if (is_short(account) && Fits(lacking + allowance_, measure) &&
        give(account.first, lacking, 0) && std::exchange(is_full_, false)) {
      spdlog::info("the store has room again");
    }
  }
}

// A call leaves room for a result like its own, for an earlier one that is slow. Or later results
// would fill the store, and a client that reads in order would wait for ever.
bool Credits::Fits(const Request& request, const Space::Measure& measure) const {
  if (Fits(request.bytes + std::min(request.bytes, measure.capacity / 8), measure)) return true;
  return Fits(request.bytes, measure) && !parts_.scheduler.FollowsActiveCall(request.attempt.job);
}

// Rows are in SQLite's log as well, and many in one commit would outgrow its share. So those that
// are on their way count twice. That lasts only a moment, since the engine may never spend them.
bool Credits::WouldCrowdTheLog(const Request& request, const Space::Measure& measure) const {
  return request.bytes <= kLargestRow && !Fits(unspent_.at(request.engine), measure) &&
         Clock::now() < last_granted_ + kLookInterval;
}

// Later results may use the room that a large one could not, but not what is freed while it waits.
// Or they would fill the store, and a client that reads in order would wait for ever.
bool Credits::TryPass(std::list<Request>::iterator request) {
  const scheduler::Policy& own = parts_.scheduler.PolicyOf(request->attempt.job);
  if (!own.durable) return true;
  std::vector<Request*> passed;
  for (Request& earlier : std::ranges::subrange(requests_.begin(), request)) {
    const scheduler::Policy& other = parts_.scheduler.PolicyOf(earlier.attempt.job);
    if (earlier.attempt.job > request->attempt.job && !own.has_items) continue;
    if (!earlier.lets_pass || other.queue != own.queue || other.priority < own.priority) continue;
    if (*earlier.lets_pass < request->bytes) return false;
    passed.push_back(&earlier);
  }
  for (Request* earlier : passed) {
    *earlier->lets_pass -= request->bytes;
    earlier->passed_by[request->attempt.job] += request->bytes;
  }
  return true;
}

// Room that has only been lent to a later result is no nearer to fitting the earlier one.
void Credits::ForgetRemovedPassers() {
  const absl::Status status = parts_.store.Read([&](store::Reader& reader) {
    for (Request& request : requests_) {
      absl::erase_if(request.passed_by, [&](const auto& passer) {
        if (reader.SummaryOf(passer.first)) return false;
        request.lets_pass = request.lets_pass.value_or(0) + passer.second;
        return true;
      });
    }
  });
  if (!status.ok()) spdlog::error("cannot look for removed jobs: {}", status.message());
}

void Credits::Give(scheduler::EngineId engine, int64_t bytes, uint64_t ticket) {
  unspent_.at(engine) += bytes;
  last_granted_ = Clock::now();
  internal::Orders orders;
  internal::Credit& credit = *orders.add_orders()->mutable_credit();
  credit.set_bytes(bytes);
  credit.set_ticket(ticket);
  parts_.send(engine, std::move(orders));
}

void Credits::Wait() {
  const concurrent::Deadline now = Clock::now();
  if (making_room_ || now < next_look_) return;
  int64_t wanted = 2 * allowance_;
  std::set<std::pair<store::JobId, scheduler::EngineId>> told;
  for (Request& request : requests_) {
    // No read result is removed for one that can never fit.
    if (request.bytes <= capacity_) wanted += request.bytes;
    const auto waited = now - std::exchange(request.told, now);
    if (told.emplace(request.attempt.job, request.engine).second)
      parts_.handle(scheduler::Waited{request.attempt, waited});
  }
  making_room_ = true;
  parts_.retention.MakeRoom(wanted, [this] {
    making_room_ = false;
    if (std::ranges::any_of(requests_, &Request::is_behind)) ForgetRemovedPassers();
    FailWhatCannotFit();
  });
}

// All that may be removed has been. Acknowledgements and the disk's other users may free more, but
// not what the waiting jobs hold themselves.
void Credits::FailWhatCannotFit() {
  const Space::Measure measure = parts_.space.Now();
  const auto fits = [&](const Request& request) {
    return !request.is_behind && Fits(request, measure);
  };
  if (requests_.empty() || std::ranges::any_of(requests_, fits)) return;
  const concurrent::Deadline now = Clock::now();
  next_look_ = now + kLookInterval;

  std::map<store::JobId, int64_t> held;
  for (Request& request : requests_) {
    if (!request.held) request.held = HeldBy(request.attempt.job);
    held[request.attempt.job] = *request.held;
  }
  int64_t held_in_all = 0;
  for (const auto& [job, bytes] : held) held_in_all += bytes;
  const auto size = [&](const Request& it) { return held.at(it.attempt.job) + it.bytes; };
  const Request largest = *std::ranges::max_element(requests_, {}, size);
  // The daemon may have started on a full disk.
  const int64_t capacity = std::max(capacity_, parts_.store.overhead());
  const auto waited = now - largest.since;
  bool hopeless =
      size(largest) > capacity / 8 * 7 || (held_in_all > capacity / 2 && waited > kPatience);
  // Unfinished jobs may have filled it with their inputs. But a disk that others have filled may
  // empty.
  if (!hopeless && waited > kPatience && now > next_search_ &&
      measure.capacity >= capacity / 8 * 7) {
    next_search_ = now + kPatience / 5;
    const auto need = [](const Request& it) { return std::pair(it.is_behind, it.bytes); };
    const int64_t least = std::ranges::min_element(requests_, {}, need)->bytes;
    hopeless = !CouldBeFreed(least + allowance_ - measure.room,
                             /*but_children=*/waited > kPatienceWithParents);
  }
  if (!hopeless) {
    if (!std::exchange(is_full_, true)) {
      spdlog::warn("results wait for room, so work is on hold: {}", parts_.space.WhyFull(measure));
    }
    return;
  }
  v1::Failure failure;
  failure.set_kind(v1::FAILURE_KIND_NO_ROOM);
  failure.set_message(absl::StrCat("the job needs ", size(largest), " bytes or more, and ",
                                   parts_.space.WhyFull(measure)));
  parts_.handle(scheduler::Failing{largest.attempt, failure.SerializeAsString(),
                                   scheduler::Outcome::Cause::kNoRoom});
  requests_.remove_if([&](const Request& it) { return it.attempt.job == largest.attempt.job; });
  for (Request& request : requests_) request.since = now;
}

bool Credits::CouldBeFreed(int64_t bytes, bool but_children) const {
  constexpr size_t kMostJobs = 5000;
  const absl::Status status = parts_.store.Read([&](store::Reader& reader) {
    const std::vector<store::JobId> jobs =
        store::RetentionQueries(reader).Finished(but_children, kMostJobs);
    if (jobs.size() == kMostJobs) bytes = 0;
    std::set<store::JobId> counted;
    for (auto job = jobs.begin(); job != jobs.end() && bytes > 0; ++job) {
      // The calls of a series keep their inputs under one number, which is none of theirs.
      for (const auto part : {*job, static_cast<store::JobId>(reader.DefinitionNumber(*job))}) {
        if (counted.insert(part).second) bytes -= SizeOf(reader, part);
      }
    }
  });
  return bytes <= 0 || !status.ok();
}

int64_t Credits::SizeOf(store::Reader& reader, store::JobId job) const {
  store::RetentionQueries queries(reader);
  uint64_t bytes = queries.RowBytes(job);
  for (const std::string& blob : queries.BlobsOf(job)) {
    bytes += parts_.store.blobs().Stat(blob).value_or(store::Blobs::Info()).size;
  }
  return static_cast<int64_t>(bytes);
}

int64_t Credits::HeldBy(store::JobId job) {
  int64_t bytes = 0;
  const absl::Status status =
      parts_.store.Read([&](store::Reader& reader) { bytes = SizeOf(reader, job); });
  if (!status.ok()) spdlog::error("cannot measure a job: {}", status.message());
  const auto written = written_.find(job);
  return std::max(bytes, written == written_.end() ? 0 : written->second);
}

concurrent::Deadline Credits::NextDeadline() const {
  return requests_.empty() || making_room_ ? concurrent::kNever : next_look_;
}

}  // namespace treadle::coordinator
