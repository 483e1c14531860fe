// Protocol Buffers messages on a stream socket, each behind its length as four little-endian bytes.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace treadle::wire {

// Senders end a frame once it has passed kFrameTarget, so none comes near kMaxFrame.
inline constexpr size_t kFrameTarget = size_t{1} << 20;
inline constexpr size_t kMaxFrame = size_t{256} << 20;

void AppendFrame(const google::protobuf::MessageLite& message, std::string& bytes);
// Blocks until the frame is written. Raises no SIGPIPE.
absl::Status WriteFrame(int socket, const google::protobuf::MessageLite& message);

// Reassembles frames from whatever pieces arrive.
class FrameDecoder {
 public:
  void Append(std::string_view bytes);
  // Appends what one recv(2) with `flags` gives. Returns false if that is nothing.
  bool Receive(int socket, int flags);
  // Returns whether a whole frame was there. After an error the stream is beyond repair.
  absl::StatusOr<bool> Next(google::protobuf::MessageLite& message);

 private:
  std::string buffer_;
  size_t consumed_ = 0;
};

}  // namespace treadle::wire
