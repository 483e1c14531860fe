// A queue of messages in shared memory, with one writer and one reader. Neither ever waits, and
// nothing that the other writes can take either outside the ring.
//
// A message starts on a cache line, with a stamp that is written last and names its position. So
// the reader polls the very line that brings the message, and what is left from earlier laps never
// passes for one. The reader gives room back in batches.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace treadle::lane {

enum class Kind : uint8_t {
  kPadding,  // Up to the end of the ring.
  // To the engine.
  kFunction,
  kTask,
  // To the client. Each but the first ends a task.
  kOutput,
  kValue,
  kFailure,
  kCancelled,
};

struct Envelope {
  uint64_t task = 0;
  int64_t time_ns = 0;  // When the task was submitted, or ended.
  float seconds = 0;    // For how long it ran.
  Kind kind = Kind::kPadding;
  uint8_t function = 0;  // A place in the engine's table of the lane's functions.
  uint8_t in_attachment = 0;
};

struct Ring {
  static constexpr size_t kBytes = size_t{1} << 20;
  static constexpr size_t kMaxBody = size_t{128} << 10;

  // Random, so that no body looks like a stamp. Set it before either end is made.
  uint64_t salt;
  alignas(64) std::atomic<uint64_t> freed;
  alignas(64) std::array<char, kBytes> bytes;
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring), salt_(ring.salt) {}

  bool HasRoom(size_t body);
  // There must be room. Returns the message's position.
  uint64_t Write(const Envelope& envelope, std::string_view body);
  // Whether the reader has yet to come to the message.
  bool IsUnread(uint64_t position) const;
  // Returns whether that was so, in which case the reader will find the message withdrawn.
  bool Withdraw(uint64_t position);

 private:
  void Put(const Envelope& envelope, std::string_view body, size_t length);

  Ring& ring_;
  const uint64_t salt_;
  uint64_t next_ = 0;
  uint64_t freed_ = 0;
};

class RingReader {
 public:
  enum class Found : uint8_t { kNothing, kMessage, kWithdrawn };

  explicit RingReader(Ring& ring) : ring_(ring), salt_(ring.salt) {}

  bool HasMessage() const;
  // Copies the next message out. Throws ProtocolError.
  Found Read(Envelope& envelope, std::string& body);
  // Gives back the room of all that has been read.
  void Free();

 private:
  Ring& ring_;
  const uint64_t salt_;
  uint64_t next_ = 0;
  uint64_t freed_ = 0;
};

}  // namespace treadle::lane
