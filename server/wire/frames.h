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
// These block until all is written. They raise no SIGPIPE.
absl::Status WriteFrame(int socket, const google::protobuf::MessageLite& message);
absl::Status SendAll(int socket, std::string_view bytes);

// Makes the frames of a message whose only field, number 1, is a list, such as `Reports`.
class ListEncoder {
 public:
  void Add(const google::protobuf::MessageLite& member);
  size_t size() const { return bytes_.size(); }
  // Swaps the frames so far into `frames`, whose memory it uses for the next.
  void Take(std::string& frames);

 private:
  std::string bytes_;
  size_t last_frame_ = 0;  // Its offset.
};

// Reassembles frames from whatever pieces arrive.
class FrameDecoder {
 public:
  void Append(std::string_view bytes);
  // Appends what one recv(2) with `flags` gives. Returns false if that is nothing.
  bool Receive(int socket, int flags);
  // Returns whether a whole frame was there. After an error the stream is beyond repair.
  absl::StatusOr<bool> Next(google::protobuf::MessageLite& message);
  // Whether all that has arrived has been taken.
  bool empty() const { return consumed_ == buffer_.size(); }

 private:
  std::string buffer_;
  size_t consumed_ = 0;
};

}  // namespace treadle::wire
