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
  // Comes before Take() if its connection has no other call under way, and has sent nothing more.
  virtual void NoteAlone() {}
  virtual void Close() {}
};

}  // namespace treadle::api
