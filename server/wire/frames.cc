#include "server/wire/frames.h"

#include <google/protobuf/io/coded_stream.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "server/posix/fd.h"

namespace treadle::wire {

static_assert(std::endian::native == std::endian::little);

void AppendFrame(const google::protobuf::MessageLite& message, std::string& bytes) {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  bytes.append(reinterpret_cast<const char*>(&size), sizeof(size));
  std::ignore = message.AppendToString(&bytes);  // It fails only far past kMaxFrame.
}

absl::Status WriteFrame(int socket, const google::protobuf::MessageLite& message) {
  if (message.ByteSizeLong() > kMaxFrame) return absl::OutOfRangeError("a frame is too large");
  std::string frame;
  AppendFrame(message, frame);
  return SendAll(socket, frame);
}

absl::Status SendAll(int socket, std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return posix::LastError("send");
    rest.remove_prefix(sent);
  }
  return absl::OkStatus();
}

void ListEncoder::Add(const google::protobuf::MessageLite& member) {
  using google::protobuf::io::CodedOutputStream;
  constexpr char kTag = 1 << 3 | 2;  // Field 1, with a length.
  if (bytes_.empty() || bytes_.size() - last_frame_ > kFrameTarget) {
    last_frame_ = bytes_.size();
    bytes_.append(sizeof(uint32_t), '\0');
  }
  bytes_.push_back(kTag);
  const size_t start = bytes_.size();
  const size_t size = member.ByteSizeLong();
  bytes_.resize(start + CodedOutputStream::VarintSize64(size) + size);
  std::ignore = member.SerializeWithCachedSizesToArray(
      CodedOutputStream::WriteVarint64ToArray(size, reinterpret_cast<uint8_t*>(&bytes_[start])));
  const auto frame_size = static_cast<uint32_t>(bytes_.size() - last_frame_ - sizeof(uint32_t));
  std::memcpy(&bytes_[last_frame_], &frame_size, sizeof(frame_size));
}

void ListEncoder::Take(std::string& frames) {
  frames.clear();
  frames.swap(bytes_);
}

void FrameDecoder::Append(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_.append(bytes);
}

bool FrameDecoder::Receive(int socket, int flags) {
  std::array<char, size_t{1} << 16> piece;
  const ssize_t got = TEMP_FAILURE_RETRY(recv(socket, piece.data(), piece.size(), flags));
  if (got > 0) Append({piece.data(), static_cast<size_t>(got)});
  return got > 0;
}

absl::StatusOr<bool> FrameDecoder::Next(google::protobuf::MessageLite& message) {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  uint32_t size = 0;
  if (rest.size() < sizeof(size)) return false;
  std::memcpy(&size, rest.data(), sizeof(size));
  if (size > kMaxFrame) return absl::DataLossError("a frame is too large");
  if (rest.size() - sizeof(size) < size) return false;
  consumed_ += sizeof(size) + size;
  if (!message.ParseFromString(rest.substr(sizeof(size), size))) {
    return absl::DataLossError("a frame is malformed");
  }
  return true;
}

}  // namespace treadle::wire
