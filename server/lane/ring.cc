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
  uint64_t size;
  Envelope envelope;
};

Header& HeaderAt(Ring& ring, uint64_t position) {
  return *reinterpret_cast<Header*>(&ring.bytes[position % Ring::kBytes]);
}

std::atomic_ref<uint64_t> StampAt(Ring& ring, uint64_t position) {
  return std::atomic_ref(HeaderAt(ring, position).stamp);
}

uint64_t Stamp(uint64_t salt, uint64_t position, State state) {
  return ((salt * kLine) + position) | state;
}

size_t LengthFor(size_t body) { return (sizeof(Header) + body + kLine - 1) / kLine * kLine; }
size_t RestOfLap(uint64_t position) { return Ring::kBytes - (position % Ring::kBytes); }

}  // namespace

bool RingWriter::HasRoom(size_t body) {
  const size_t length = LengthFor(body);
  const uint64_t end = next_ + length + (length > RestOfLap(next_) ? RestOfLap(next_) : 0);
  if (end - freed_ > Ring::kBytes) freed_ = ring_.freed.load();
  return end - freed_ <= Ring::kBytes;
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
  header.size = body.size();
  header.envelope = envelope;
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
  return (StampAt(ring_, next_).load() | kWithdrawn) == Stamp(salt_, next_, kWithdrawn);
}

RingReader::Found RingReader::Read(Envelope& envelope, std::string& body) {
  if (!HasMessage()) return Found::kNothing;
  const Header& header = HeaderAt(ring_, next_);
  envelope = header.envelope;
  const uint64_t size = *static_cast<const volatile uint64_t*>(&header.size);  // Only once.
  if (size > Ring::kMaxBody || LengthFor(size) > RestOfLap(next_)) {
    throw ProtocolError("a message does not fit in its ring");
  }
  const bool padding = envelope.kind == Kind::kPadding;
  uint64_t unread = Stamp(salt_, next_, kUnread);
  // Only a task can be withdrawn, so only a task needs to be claimed.
  const bool taken =
      envelope.kind != Kind::kTask ||
      StampAt(ring_, next_).compare_exchange_strong(unread, Stamp(salt_, next_, kTaken));
  body.assign(reinterpret_cast<const char*>(&header + 1), size);
  next_ += padding ? RestOfLap(next_) : LengthFor(size);
  if (next_ - freed_ >= Ring::kBytes / 8) Free();
  return taken && !padding ? Found::kMessage : Found::kWithdrawn;
}

void RingReader::Free() {
  if (std::exchange(freed_, next_) != next_) ring_.freed.store(next_);
}

}  // namespace treadle::lane
