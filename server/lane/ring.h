// A queue of messages in shared memory, with one writer and any number of readers. Nobody ever
// waits, and nothing that another writes can take anybody outside the ring.
//
// A message starts on a cache line, with a stamp that is written last and names its position. So
// a reader polls the very line that brings the message, and what is left from earlier laps never
// passes for one.
//
// A reader copies a task first, then claims it by its stamp, and then moves the cursor on. Any
// other reader may do the last step for it, so one that dies at any point holds nobody up.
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
  kTask,
  // To the client. Each but the first ends a task.
  kOutput,
  kValue,
  kFailure,
  kCancelled,
};

struct Envelope {
  uint64_t task = 0;
  int64_t time_ns = 0;    // When the task was submitted, or ended.
  float seconds = 0;      // For how long it ran.
  uint32_t function = 0;  // See function_file.h.
  Kind kind = Kind::kPadding;
  uint8_t in_attachment = 0;
};

struct Ring {
  static constexpr size_t kBytes = size_t{1} << 20;
  static constexpr size_t kMaxBody = size_t{128} << 10;

  // Random, so that no body looks like a stamp. Set it before either end is made.
  uint64_t salt;
  // The position of the next message to read. The writer may use the room before it again.
  alignas(64) std::atomic<uint64_t> cursor;
  alignas(64) std::array<char, kBytes> bytes;
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring), salt_(ring.salt) {}

  bool HasRoom(size_t body);
  // There must be room. Returns the message's position.
  uint64_t Write(const Envelope& envelope, std::string_view body);
  // Whether no reader has taken the message yet.
  bool IsUnread(uint64_t position) const;
  // Returns whether that was so, in which case the readers will find the message withdrawn.
  bool Withdraw(uint64_t position);
  // Where the next message will go.
  uint64_t end() const { return next_; }

 private:
  void Put(const Envelope& envelope, std::string_view body, size_t length);

  Ring& ring_;
  const uint64_t salt_;
  uint64_t next_ = 0;
  uint64_t cursor_seen_ = 0;
};

class RingReader {
 public:
  enum class Found : uint8_t { kNothing, kMessage, kWithdrawn };

  explicit RingReader(Ring& ring) : ring_(ring), salt_(ring.salt) {}

  // It may also be true of what Peek() passes over.
  bool HasMessage() const;
  // Copies the next message out, and leaves it in the ring. Throws ProtocolError.
  Found Peek(Envelope& envelope, std::string& body);
  // Takes what Peek() has found. Returns false if it has since been taken or withdrawn.
  bool Take();
  uint64_t cursor() const { return ring_.cursor.load(); }

 private:
  void MoveOn();

  Ring& ring_;
  const uint64_t salt_;
  // Of the message that Peek() came to last.
  uint64_t position_ = 0;
  uint64_t stamp_ = 0;
  size_t length_ = 0;
  bool is_task_ = false;
};

}  // namespace treadle::lane
