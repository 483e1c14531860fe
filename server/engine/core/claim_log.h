// How the processes that run one attempt, its members, divide its work. They append to one file,
// under a lock, and each replays what the others have appended. So they agree on who has what, and
// a member that is killed leaves nothing half done.
//
// The work comes in stages, which all members go through in the same order. A stage has numbered
// units, such as items or files. A member claims some, and later settles: it says that all its
// claims so far are finished, and hands the others its output. The stage is complete once no unit
// is unclaimed and no claim unsettled.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/engine/core/range_set.h"
#include "server/posix/descriptor.h"

namespace treadle::engine {

// One member's. Any thread may call any method; none runs Python, or waits for long. They throw
// std::runtime_error if the file cannot be used, or if another member has taken over from this one.
class ClaimLog {
 public:
  // What all members count together.
  struct Counters {
    std::atomic<uint64_t> done;
    std::atomic<uint64_t> failed_items;
    std::atomic<uint64_t> batches;
  };

  struct Opening {
    RangeSet units;
    std::string note;      // For all members.
    bool is_last = false;  // No stage follows.
  };

  enum class Status : uint8_t { kHasWork, kWaiting, kComplete };

  // `lost` are the members that have died, or been given up, before this one began.
  ClaimLog(const std::filesystem::path& path, uint64_t member, std::vector<uint64_t> lost);
  ~ClaimLog();
  ClaimLog(const ClaimLog&) = delete;
  ClaimLog& operator=(const ClaimLog&) = delete;

  Counters& counters() const { return header_->counters; }

  // Enters the next stage. Only the first member to come there calls `open`. Returns its note.
  std::string Enter(absl::FunctionRef<Opening()> open);
  // Call one of these next. Each frees what the lost members had claimed: the first if they had not
  // settled; the second unless it is `stored`, since what they sent may not have arrived. This
  // member keeps those that are `wanted`, and gets them back.
  void TakeOverUnsettled() { TakeOver(nullptr, {}); }
  RangeSet TakeOverUnstored(const RangeSet& stored, const RangeSet& wanted) {
    return TakeOver(&stored, wanted);
  }

  // `pick` chooses some of the unclaimed units, if there are any.
  std::optional<Range> Claim(absl::FunctionRef<Range(const RangeSet&)> pick);
  void GiveBack(Range units);
  bool HasUnsettledClaims();
  void Settle(std::string_view output);

  uint64_t CountUnclaimed();
  Status Check();
  // Waits while Check() gives kWaiting, but may return early.
  void AwaitChange(std::chrono::milliseconds timeout);
  // Those of the other members, once the stage is complete.
  std::vector<std::string> TakeOutputs();
  // Whether the last stage is complete, and needs nothing of this member, wherever that has got to.
  bool IsOver();

 private:
  // NOLINTNEXTLINE(performance-enum-size): a record is written whole, and should have no padding.
  enum class Kind : uint32_t { kOpen, kOpenLast, kAdd, kClaim, kSettle, kLost };

  // The file's first page.
  struct Header {
    std::atomic<uint64_t> bytes;    // Of the records that are whole.
    std::atomic<uint32_t> changes;  // Members that wait sleep on it.
    Counters counters;
  };
  // So many bytes of text follow it.
  struct Record {
    Kind kind = Kind::kOpen;
    uint32_t stage = 0;
    uint64_t member = 0;
    Range units;
    uint64_t text_bytes = 0;
  };
  struct Stage {
    bool is_complete() const { return is_open && unclaimed.empty() && unsettled.empty(); }

    bool is_open = false;
    bool is_last = false;
    std::string note;
    RangeSet unclaimed;
    std::set<uint64_t> unsettled;  // Members, as are the next.
    std::set<uint64_t> lost;
    std::vector<std::string> outputs;
  };
  class Lock;

  RangeSet TakeOver(const RangeSet* stored, const RangeSet& wanted);
  // These need a Lock.
  void Read(uint64_t from, absl::FunctionRef<void(const Record&, std::string_view)> visit) const;
  void CatchUp();
  void Apply(const Record& record, std::string_view text);
  // What is added counts from the next Commit(), all at once.
  void Add(Kind kind, uint64_t member, Range units = {}, std::string_view text = {});
  void Commit(bool wakes);

  const uint64_t member_;
  const std::vector<uint64_t> lost_;
  posix::Fd file_;
  Header* header_ = nullptr;

  std::mutex mutex_;
  uint64_t bytes_read_ = 0;
  std::string uncommitted_;
  std::map<uint32_t, Stage> stages_;
  uint32_t stage_ = 0;  // From 1.
  bool is_replaced_ = false;
};

}  // namespace treadle::engine
