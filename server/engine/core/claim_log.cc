#include "server/engine/core/claim_log.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <system_error>

#include "server/posix/fd.h"

namespace treadle::engine {
namespace {

constexpr off_t kHeaderBytes = 4096;

void RequireLog(bool works) {
  if (works) return;
  throw std::system_error(errno, std::generic_category(), "cannot share a job among processes");
}

void WriteLogAt(const posix::Fd& file, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset));
    RequireLog(written > 0);
    bytes.remove_prefix(written);
    offset += written;
  }
}

}  // namespace

class ClaimLog::Lock {
 public:
  explicit Lock(ClaimLog& log) : in_process_(log.mutex_), file_(log.file_.get()) {
    log.uncommitted_.clear();
    RequireLog(TEMP_FAILURE_RETRY(flock(file_, LOCK_EX)) == 0);
  }
  ~Lock() { flock(file_, LOCK_UN); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  const std::scoped_lock<std::mutex> in_process_;
  const int file_;
};

ClaimLog::ClaimLog(const std::filesystem::path& path, uint64_t member, std::vector<uint64_t> lost)
    : member_(member), lost_(std::move(lost)) {
  std::filesystem::create_directories(path.parent_path());
  file_ = posix::Fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  RequireLog(file_.valid());
  const Lock lock(*this);
  // It is written out, so that a full disk shows here and not as a fault in the mapping.
  if (lseek(file_.get(), 0, SEEK_END) < kHeaderBytes) {
    WriteLogAt(file_, 0, std::string(kHeaderBytes, '\0'));
  }
  void* page = mmap(nullptr, kHeaderBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  RequireLog(page != MAP_FAILED);
  header_ = static_cast<Header*>(page);
}

ClaimLog::~ClaimLog() { munmap(header_, kHeaderBytes); }

std::string ClaimLog::Enter(absl::FunctionRef<Opening()> open) {
  const Lock lock(*this);
  CatchUp();
  if (!stages_[++stage_].is_open) {
    const Opening opening = open();
    Add(opening.is_last ? Kind::kOpenLast : Kind::kOpen, member_, {}, opening.note);
    for (const auto& [first, end] : opening.units.ranges()) Add(Kind::kAdd, member_, {first, end});
    Commit(/*wakes=*/false);
  }
  return std::move(stages_[stage_].note);
}

RangeSet ClaimLog::TakeOver(const RangeSet* stored, const RangeSet& wanted) {
  if (lost_.empty()) return {};
  const Lock lock(*this);
  CatchUp();
  std::map<uint64_t, RangeSet> claims;
  for (const uint64_t member : lost_) {
    if (!stages_[stage_].lost.contains(member)) claims.try_emplace(member);
  }
  if (claims.empty()) return {};
  Read(0, [&](const Record& record, std::string_view /*text*/) {
    const auto held = claims.find(record.member);
    if (held == claims.end() || record.stage != stage_) return;
    if (record.kind == Kind::kClaim) held->second.Add(record.units);
    if (record.kind == Kind::kAdd) held->second.Remove(record.units);
    if (record.kind == Kind::kSettle && stored == nullptr) held->second = {};
  });
  RangeSet kept;
  for (auto& [member, units] : claims) {
    Add(Kind::kLost, member);
    if (stored != nullptr) units.Remove(*stored);
    for (const auto& [first, end] : units.ranges()) {
      Add(Kind::kAdd, member_, {first, end});
      kept.Add({first, end});
    }
  }
  RangeSet unwanted = kept;
  unwanted.Remove(wanted);
  kept.Remove(unwanted);
  for (const auto& [first, end] : kept.ranges()) Add(Kind::kClaim, member_, {first, end});
  Commit(/*wakes=*/true);
  return kept;
}

std::optional<Range> ClaimLog::Claim(absl::FunctionRef<Range(const RangeSet&)> pick) {
  const Lock lock(*this);
  CatchUp();
  if (stages_[stage_].unclaimed.empty()) return std::nullopt;
  const Range units = pick(stages_[stage_].unclaimed);
  Add(Kind::kClaim, member_, units);
  Commit(/*wakes=*/false);
  return units;
}

void ClaimLog::GiveBack(Range units) {
  const Lock lock(*this);
  CatchUp();
  Add(Kind::kAdd, member_, units);
  Commit(/*wakes=*/true);
}

bool ClaimLog::HasUnsettledClaims() {
  const std::scoped_lock lock(mutex_);
  return stages_[stage_].unsettled.contains(member_);
}

void ClaimLog::Settle(std::string_view output) {
  const Lock lock(*this);
  CatchUp();
  Add(Kind::kSettle, member_, {}, output);
  Commit(/*wakes=*/true);
}

uint64_t ClaimLog::CountUnclaimed() {
  const std::scoped_lock lock(mutex_);
  CatchUp();
  return stages_[stage_].unclaimed.size();
}

ClaimLog::Status ClaimLog::Check() {
  const std::scoped_lock lock(mutex_);
  CatchUp();
  if (stages_[stage_].is_complete()) return Status::kComplete;
  return stages_[stage_].unclaimed.empty() ? Status::kWaiting : Status::kHasWork;
}

void ClaimLog::AwaitChange(std::chrono::milliseconds timeout) {
  const uint32_t seen = header_->changes;
  const timespec time{.tv_sec = timeout.count() / 1000,
                      .tv_nsec = timeout.count() % 1000 * 1'000'000};
  if (Check() == Status::kWaiting) syscall(SYS_futex, &header_->changes, FUTEX_WAIT, seen, &time);
}

std::vector<std::string> ClaimLog::TakeOutputs() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(stages_[stage_].outputs, {});
}

bool ClaimLog::IsOver() {
  const std::scoped_lock lock(mutex_);
  CatchUp();
  if (stages_.empty()) return false;
  const Stage& latest = stages_.rbegin()->second;
  const auto is_made_up_for = [&](uint64_t member) { return latest.lost.contains(member); };
  return latest.is_last && latest.is_complete() && std::ranges::all_of(lost_, is_made_up_for);
}

void ClaimLog::Read(uint64_t from,
                    absl::FunctionRef<void(const Record&, std::string_view)> visit) const {
  std::string bytes(header_->bytes - from, '\0');
  RequireLog(posix::ReadAt(file_.get(), kHeaderBytes + from, bytes).ok());
  for (std::string_view rest = bytes; !rest.empty();) {
    Record record;
    std::memcpy(&record, rest.data(), std::min(sizeof(record), rest.size()));
    if (rest.size() < sizeof(record) || record.text_bytes > rest.size() - sizeof(record)) {
      throw std::runtime_error("the file by which processes share a job is damaged");
    }
    const std::string_view text = rest.substr(sizeof(record), record.text_bytes);
    rest.remove_prefix(sizeof(record) + text.size());
    visit(record, text);
  }
}

// Whole records never change, so this alone needs only the mutex.
void ClaimLog::CatchUp() {
  if (header_->bytes != bytes_read_) {
    Read(bytes_read_, [this](const Record& record, std::string_view text) { Apply(record, text); });
  }
  if (is_replaced_) throw std::runtime_error("another process has taken over from this one");
}

void ClaimLog::Apply(const Record& record, std::string_view text) {
  bytes_read_ += sizeof(record) + text.size();
  Stage& stage = stages_[record.stage];
  switch (record.kind) {
    case Kind::kOpen:
    case Kind::kOpenLast:
      stage.is_open = true;
      stage.is_last = record.kind == Kind::kOpenLast;
      stage.note = text;
      return;
    case Kind::kAdd:
      return stage.unclaimed.Add(record.units);
    case Kind::kClaim:
      stage.unsettled.insert(record.member);
      return stage.unclaimed.Remove(record.units);
    case Kind::kSettle:
      stage.unsettled.erase(record.member);
      if (record.member != member_ && !text.empty()) stage.outputs.emplace_back(text);
      return;
    case Kind::kLost:
      stage.unsettled.erase(record.member);
      stage.lost.insert(record.member);
      is_replaced_ |= record.member == member_;
      return;
  }
}

void ClaimLog::Add(Kind kind, uint64_t member, Range units, std::string_view text) {
  const Record record{
      .kind = kind, .stage = stage_, .member = member, .units = units, .text_bytes = text.size()};
  uncommitted_.append(reinterpret_cast<const char*>(&record), sizeof(record)).append(text);
}

void ClaimLog::Commit(bool wakes) {
  WriteLogAt(file_, kHeaderBytes + bytes_read_, uncommitted_);
  header_->bytes = bytes_read_ + uncommitted_.size();
  CatchUp();
  if (!wakes) return;
  ++header_->changes;
  syscall(SYS_futex, &header_->changes, FUTEX_WAKE, INT_MAX);
}

}  // namespace treadle::engine
