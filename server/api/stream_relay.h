// Holds what the two ends of a stream have sent to each other, until it is collected.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/concurrent/mutex.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

// Any thread may call any method. None blocks.
class StreamRelay {
 public:
  enum Side : uint8_t { kOpener, kJoiner };

  // Takes a side, which can be done once. `wake` is called whenever there is more for that side to
  // collect; also for a moment after it has left.
  absl::Status Enter(Side side, std::function<void()> wake);
  // Repeating it does nothing. The side can still collect what has been sent so far.
  void Leave(Side side);

  // Past a limit it fails, and passes on nothing of `news`.
  absl::Status Send(Side side, v1::StreamNews news);
  // Moves about one response's worth of what waits for `side`. Returns whether more is left.
  bool Collect(Side side, v1::OpenStreamResponse& response);

 private:
  struct End {
    bool entered = false;
    bool left = false;
    std::function<void()> wake;
    // From the other side: its values, and what comes after them.
    std::deque<std::string> values;
    size_t bytes = 0;
    v1::OpenStreamResponse rest;
  };

  // Applies `change` to this side's end and the other, and wakes the other unless that fails.
  template <typename Change>
  absl::Status Update(Side side, const Change& change);

  concurrent::Mutex mutex_;
  std::array<End, 2> ends_ ABSL_GUARDED_BY(mutex_);
};

// The relays that can be joined, by id. Any thread may call any method.
class StreamRelays {
 public:
  // Returns its id, which nobody can guess.
  std::string Add(std::shared_ptr<StreamRelay> relay);
  absl::StatusOr<std::shared_ptr<StreamRelay>> Find(const std::string& id);
  void Remove(const std::string& id);

 private:
  concurrent::Mutex mutex_;
  std::map<std::string, std::shared_ptr<StreamRelay>> relays_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::api
