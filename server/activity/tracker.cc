#include "server/activity/tracker.h"

#include <algorithm>
#include <utility>

namespace treadle::activity {
namespace {

constexpr v1::Cause kAwake = v1::CAUSE_UNSPECIFIED;
// A long run is settled this often, which makes the error of a running thread's clock small.
constexpr Nanos kLongestStreak = 250 * kMillisecond;
// Anything shorter is the cost of falling asleep or of waking, and joins its neighbour.
constexpr Nanos kShortestPiece = 50'000;

}  // namespace

void Tracker::OnMark(const wire::Mark& mark, bool gil_on, std::vector<Span>& settled) {
  Sample end{.time = mark.time, .cpu = mark.cpu};
  // A nap that a sample has seen is in the spans already, even if a long run has followed it.
  if (const bool seen = std::exchange(seen_asleep_, false); mark.napped != 0 && !seen) {
    const v1::Cause unseen = gil_on ? v1::CAUSE_GIL : last_cause_;
    anchor_.asleep = end.asleep = sleeping_ ? v1::CAUSE_SLEEP : unseen;
  }
  Settle(end, settled);
  anchor_.asleep = kAwake;
  anchor_.cpu = std::max<Nanos>(mark.cpu, 0);
  job_ = mark.job;
  const bool known = mark.phase != v1::PHASE_UNSPECIFIED && v1::Phase_IsValid(mark.phase);
  phase_ = known ? static_cast<v1::Phase>(mark.phase) : v1::PHASE_MAP;
  sleeping_ = mark.cause == v1::CAUSE_SLEEP;
  collecting_ = mark.cause == v1::CAUSE_COLLECTION;
}

void Tracker::OnSample(const Sample& sample, std::vector<Span>& settled) {
  if (!busy() || sample.time <= (streak_ ? streak_->last.time : anchor_.time)) return;
  if (sample.asleep != kAwake) {
    if (!sleeping_ && sample.asleep != v1::CAUSE_GIL && sample.asleep != v1::CAUSE_COLLECTION &&
        sample.asleep != v1::CAUSE_STALL) {
      last_cause_ = sample.asleep;
    }
    seen_asleep_ = true;
    return Settle(sample, settled);
  }
  streak_ = Streak{.first = streak_ ? streak_->first : sample.time, .last = sample};
  if (sample.time - anchor_.time >= kLongestStreak) Settle(sample, settled);
}

void Tracker::Conclude(Nanos now, std::vector<Span>& settled) {
  Sample end = streak_ ? streak_->last : anchor_;
  if (end.asleep == kAwake && sleeping_) end.asleep = v1::CAUSE_SLEEP;
  end.time = now;
  Settle(end, settled);
}

void Tracker::Settle(Sample end, std::vector<Span>& settled) {
  const Sample start = anchor_;
  end.time = std::max(end.time, streak_ ? streak_->last.time : start.time);
  const Nanos length = end.time - start.time;
  const Nanos cpu = std::min(std::max(end.cpu, start.cpu) - start.cpu, length);
  const Nanos head_room =
      start.asleep == kAwake ? 0 : (streak_ ? streak_->first : end.time) - start.time;
  const Nanos tail_room =
      end.asleep == kAwake ? 0 : end.time - (streak_ ? streak_->last.time : start.time);
  const uint64_t item =
      streak_ ? streak_->last.item_plus_one : std::max(start.item_plus_one, end.item_plus_one);

  Nanos off = std::min(length - cpu, head_room + tail_room);
  if (off > length / 2 && !streak_ && length - off < kShortestPiece) {
    off = length;
  } else if (off < kShortestPiece) {
    off = 0;
  }
  const double head_share =
      off == 0 ? 0 : static_cast<double>(head_room) / static_cast<double>(head_room + tail_room);
  const Nanos head = std::min(off, static_cast<Nanos>(static_cast<double>(off) * head_share));

  Nanos at = start.time;
  Nanos cpu_left = cpu;
  const auto add = [&](Nanos piece, v1::Cause cause) {
    if (piece == 0 || !busy()) return;
    const Nanos used = cause == kAwake || off == length ? std::min(cpu_left, piece) : 0;
    settled.push_back({.start = at,
                       .end = at + piece,
                       .cpu = used,
                       .job = job_,
                       .item_plus_one = item,
                       .phase = phase_,
                       .cause = collecting_ ? v1::CAUSE_COLLECTION : cause});
    at += piece;
    cpu_left -= used;
  };
  add(head, start.asleep);
  add(length - off, kAwake);
  add(off - head, end.asleep);

  anchor_ = end;
  anchor_.cpu = start.cpu + cpu;  // What did not fit is left for the next span.
  streak_.reset();
}

}  // namespace treadle::activity
