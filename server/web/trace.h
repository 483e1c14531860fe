// The workers' spans in Chrome's trace format, which Perfetto opens: a thread for each worker, and
// an event for each span, named for its state.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "server/api/backend.h"

namespace treadle::web {

class Trace {
 public:
  Trace(api::Backend& backend, v1::GetActivityRequest window)
      : backend_(backend), request_(std::move(window)) {}

  // The next piece of the text, until done().
  absl::StatusOr<std::string> Next();
  bool done() const { return done_; }

 private:
  void Append(const v1::GetActivityResponse& page, const v1::Spans& spans, std::string& text);

  api::Backend& backend_;
  v1::GetActivityRequest request_;
  std::set<uint32_t> named_workers_;
  bool done_ = false;
};

}  // namespace treadle::web
