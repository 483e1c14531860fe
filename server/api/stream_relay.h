// Holds what the two ends of a stream have said to each other, until it is sent on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

// Any thread may call any method. None blocks.
class StreamRelay {
 public:
  enum Side : uint8_t { kOpener, kJoiner };

  // Takes a side, which can be done once. `wake` is called, under the relay's lock, whenever there
  // is more for that side to collect, until it leaves.
  absl::Status Enter(Side side, std::function<void()> wake);
  // Repeating it does nothing. The side can still collect what has been said so far.
  void Leave(Side side);

  // Past a limit it fails, and passes on nothing of `news`.
  absl::Status Say(Side side, v1::StreamNews news);
  // Moves about one response's worth of what waits for `side`. Returns whether more is left.
  bool Collect(Side side, v1::OpenStreamResponse& response);

 private:
  struct Seat {
    bool entered = false;
    bool left = false;
    std::function<void()> wake;
    // From the other side: its values, and what comes after them.
    std::deque<std::string> values;
    size_t bytes = 0;
    v1::OpenStreamResponse rest;
  };

  Seat& Opposite(Side side) { return seats_[side == kOpener ? kJoiner : kOpener]; }

  std::mutex mutex_;
  std::array<Seat, 2> seats_;
};

// The relays that can be joined, by id. Any thread may call any method.
class StreamRelays {
 public:
  // Returns its id, which nobody can guess.
  std::string Add(std::shared_ptr<StreamRelay> relay);
  absl::StatusOr<std::shared_ptr<StreamRelay>> Find(const std::string& id);
  void Remove(const std::string& id);

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<StreamRelay>> relays_;
};

}  // namespace treadle::api
