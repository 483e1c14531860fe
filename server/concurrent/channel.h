// A typed pipe between tasks, as in Go. Any thread may call any method.
//
//   Channel<int> numbers(16);
//   numbers.Send(1);
//   numbers.Close();
//   while (std::optional<int> number = numbers.Receive()) Use(*number);
//
// With no capacity, each send waits for its receiver. `Buffer` decides the order in which buffered
// values leave; it needs std::queue's push, front, pop, size and empty.
#pragma once

#include <cstddef>
#include <limits>
#include <mutex>
#include <optional>
#include <queue>
#include <utility>

#include "server/concurrent/select.h"

namespace treadle::concurrent {

inline constexpr size_t kUnbounded = std::numeric_limits<size_t>::max();

template <typename T, typename Buffer = std::queue<T>>
class Channel {
 public:
  class Sending final : public Case {
   public:
    // Still set after the case was chosen only if the channel is closed.
    std::optional<T> unsent;

   private:
    friend Channel;
    Sending(Channel& channel, T value)
        : Case(channel.mutex_, channel.senders_), unsent(std::move(value)), channel_(channel) {}
    bool TryLocked() override { return channel_.TrySendLocked(unsent); }
    Channel& channel_;
  };

  class Receiving final : public Case {
   public:
    // Empty after the case was chosen only if the channel is closed and drained.
    std::optional<T> value;

   private:
    friend Channel;
    explicit Receiving(Channel& channel)
        : Case(channel.mutex_, channel.receivers_), channel_(channel) {}
    bool TryLocked() override { return channel_.TryReceiveLocked(value); }
    Channel& channel_;
  };

  explicit Channel(size_t capacity = 0) : capacity_(capacity) {}

  // Cases for Select. Each is good for one operation.
  Sending SendCase(T value) { return Sending(*this, std::move(value)); }
  Receiving ReceiveCase() { return Receiving(*this); }

  // Waits for room. Returns false, dropping `value`, if the channel closes or `deadline` passes.
  bool Send(T value, Deadline deadline = kNever) {
    Sending sending = SendCase(std::move(value));
    Select({&sending}, deadline);
    return !sending.unsent.has_value();
  }

  // Waits for a value. Returns none if the channel is closed and drained, or `deadline` passes.
  std::optional<T> Receive(Deadline deadline = kNever) {
    Receiving receiving = ReceiveCase();
    Select({&receiving}, deadline);
    return std::move(receiving.value);
  }

  bool TrySend(T value) { return Send(std::move(value), Deadline::min()); }
  std::optional<T> TryReceive() { return Receive(Deadline::min()); }

  // Fails all sends, waiting or future. Buffered values can still be received. May be repeated.
  void Close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    senders_.ClaimAll();
    receivers_.ClaimAll();
  }

  // Values that are buffered stay, even if there are more of them than that.
  void SetCapacity(size_t capacity) {
    const std::scoped_lock lock(mutex_);
    capacity_ = capacity;
    while (buffer_.size() < capacity_ && AdmitSenderLocked()) {
    }
  }

  // Returns what `read` makes of the buffer. It must not use the channel.
  template <typename Read>
  auto Inspect(Read read) const {
    const std::scoped_lock lock(mutex_);
    return read(buffer_);
  }

  bool closed() const {
    const std::scoped_lock lock(mutex_);
    return closed_;
  }

  // How many values are buffered.
  size_t size() const {
    const std::scoped_lock lock(mutex_);
    return buffer_.size();
  }

 private:
  static T Take(std::optional<T>& slot) {
    T value = std::move(*slot);
    slot.reset();
    return value;
  }

  bool TrySendLocked(std::optional<T>& value) {
    if (closed_) return true;
    if (auto* receiver = static_cast<Receiving*>(receivers_.Claim())) {
      receiver->value.emplace(Take(value));
      return true;
    }
    if (buffer_.size() >= capacity_) return false;
    buffer_.push(Take(value));
    return true;
  }

  bool AdmitSenderLocked() {
    auto* sender = static_cast<Sending*>(senders_.Claim());
    if (sender != nullptr) buffer_.push(Take(sender->unsent));
    return sender != nullptr;
  }

  bool TryReceiveLocked(std::optional<T>& value) {
    if (buffer_.size() <= capacity_) AdmitSenderLocked();
    if (buffer_.empty()) return closed_;
    value.emplace(std::move(buffer_.front()));
    buffer_.pop();
    return true;
  }

  mutable std::mutex mutex_;
  size_t capacity_;
  Buffer buffer_;
  WaitList senders_;
  WaitList receivers_;
  bool closed_ = false;
};

}  // namespace treadle::concurrent
