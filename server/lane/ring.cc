#include "server/lane/ring.h"

#include <cstring>

#include "server/lane/system.h"

namespace treadle::lane {
namespace {

constexpr size_t kLine = 64;

// The low bits of a stamp.
enum State : uint8_t { kUnread = 1, kTaken = 2, kWithdrawn = 3 };

struct Header {
  uint64_t stamp;
  [[no_unique_address]] Envelope envelope;
  uint32_t size;
};
static_assert(sizeof(Header) == 40, "a small body is to share the stamp's line");

Header& HeaderAt(Ring& ring, uint64_t position) {
  return *reinterpret_cast<Header*>(&ring.bytes[position % Ring::kBytes / kLine * kLine]);
}

std::atomic_ref<uint64_t> StampAt(Ring& ring, uint64_t position) {
  return std::atomic_ref(HeaderAt(ring, position).stamp);
}

uint64_t Stamp(uint64_t salt, uint64_t position, State state) {
  return ((salt * kLine) + position) | state;
}

bool IsStampFor(uint64_t stamp, uint64_t salt, uint64_t position) {
  return (stamp | kWithdrawn) == Stamp(salt, position, kWithdrawn);
}

size_t LengthFor(size_t body) { return (sizeof(Header) + body + kLine - 1) / kLine * kLine; }
size_t RestOfLap(uint64_t position) { return Ring::kBytes - (position % Ring::kBytes); }

}  // namespace

bool RingWriter::HasRoom(size_t body) {
  const size_t length = LengthFor(body);
  const uint64_t end = next_ + length + (length > RestOfLap(next_) ? RestOfLap(next_) : 0);
  if (end - cursor_seen_ > Ring::kBytes) cursor_seen_ = ring_.cursor.load();
  return end - cursor_seen_ <= Ring::kBytes;
}

uint64_t RingWriter::Write(const Envelope& envelope, std::string_view body) {
  const size_t length = LengthFor(body.size());
  if (length > RestOfLap(next_)) Put({}, "", RestOfLap(next_));
  Put(envelope, body, length);
  return next_ - length;
}

void RingWriter::Put(const Envelope& envelope, std::string_view body, size_t length) {
  Header& header = HeaderAt(ring_, next_);
  body.copy(reinterpret_cast<char*>(&header + 1), body.size());
  header.envelope = envelope;
  header.size = body.size();
  StampAt(ring_, next_).store(Stamp(salt_, next_, kUnread), std::memory_order_release);
  next_ += length;
}

bool RingWriter::IsUnread(uint64_t position) const {
  return StampAt(ring_, position).load() == Stamp(salt_, position, kUnread);
}

bool RingWriter::Withdraw(uint64_t position) {
  uint64_t unread = Stamp(salt_, position, kUnread);
  return StampAt(ring_, position)
      .compare_exchange_strong(unread, Stamp(salt_, position, kWithdrawn));
}

bool RingReader::HasMessage() const {
  const uint64_t position = cursor();
  return IsStampFor(StampAt(ring_, position).load(), salt_, position) || position != cursor();
}

RingReader::Found RingReader::Peek(Envelope& envelope, std::string& body) {
  // A reader that stops early finds HasMessage() true, and comes back.
  constexpr int kMostPassedOver = 64;
  for (int passed = 0; passed < kMostPassedOver; ++passed) {
    position_ = cursor();
    stamp_ = StampAt(ring_, position_).load();
    if (!IsStampFor(stamp_, salt_, position_)) break;
    const Header& header = HeaderAt(ring_, position_);
    envelope = header.envelope;
    const uint32_t size = *static_cast<const volatile uint32_t*>(&header.size);  // Only once.
    const bool fits =
        size <= Ring::kMaxBody && position_ % kLine == 0 && LengthFor(size) <= RestOfLap(position_);
    const bool is_unread = stamp_ == Stamp(salt_, position_, kUnread);
    if (fits && is_unread) body.assign(reinterpret_cast<const char*>(&header + 1), size);
    // Once the cursor has moved, the writer may have written over what was copied.
    Fence(std::memory_order_acquire);
    if (cursor() != position_) continue;
    if (!fits) throw ProtocolError("a message does not fit in its ring");

    const bool is_padding = envelope.kind == Kind::kPadding;
    length_ = is_padding ? RestOfLap(position_) : LengthFor(size);
    is_task_ = envelope.kind == Kind::kTask;
    if (!is_padding && stamp_ != Stamp(salt_, position_, kTaken)) {
      return is_unread ? Found::kMessage : Found::kWithdrawn;
    }
    MoveOn();
  }
  return Found::kNothing;
}

bool RingReader::Take() {
  // Only tasks have several readers, and only they can be withdrawn.
  if (!is_task_) {
    ring_.cursor.store(position_ + length_, std::memory_order_release);
    return true;
  }
  if (!StampAt(ring_, position_).compare_exchange_strong(stamp_, Stamp(salt_, position_, kTaken))) {
    return false;
  }
  MoveOn();
  return true;
}

void RingReader::MoveOn() {
  uint64_t position = position_;
  ring_.cursor.compare_exchange_strong(position, position + length_);
}

}  // namespace treadle::lane
