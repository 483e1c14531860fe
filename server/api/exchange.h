// The calls of the local protocol, as state machines over serialized messages.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/backend.h"
#include "server/api/feeds.h"

namespace treadle::api {

// One thread at a time. Each method may wait for the disk. An error ends the call, and so does
// destroying it.
class Exchange : public Feed<std::string> {
 public:
  // `wake` is called from any thread, also after the exchange has gone.
  static absl::StatusOr<std::unique_ptr<Exchange>> Start(const std::string& method,
                                                         Backend& backend,
                                                         const std::function<void()>& wake);

  virtual absl::Status Take(std::string_view request) = 0;
  // No request will follow.
  virtual void Close() {}
  // Whether Next() only passes on an answer that is ready, so that whoever wakes it may call that.
  virtual bool only_passes_on() const { return false; }
};

}  // namespace treadle::api
