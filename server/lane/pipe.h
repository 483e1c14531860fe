// One direction of a lane: a ring, and a socket for the bodies that are too large for that. Each of
// those is a file in memory, which the receiver maps rather than copies, and which the kernel frees
// once nobody has it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/lane/ring.h"
#include "server/lane/system.h"

namespace treadle::lane {

class Body {
 public:
  // Each of `pieces` starts at a multiple of this.
  static constexpr size_t kAlignment = 64;
  static size_t Align(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

  Body() = default;
  explicit Body(std::string head, std::span<const std::string_view> pieces = {});

  std::string_view bytes() const {
    return attachment_ == nullptr
               ? small_
               : std::string_view(attachment_->bytes().data(), attachment_->bytes().size());
  }
  // Null unless it is large.
  const std::shared_ptr<Mapping>& attachment() const { return attachment_; }
  // A second mapping of a received attachment, whose changes bytes() does not show. Only the first
  // caller gets it.
  std::shared_ptr<Mapping> ClaimWritable() const {
    return writable_ != nullptr && writable_->Claim() ? writable_ : nullptr;
  }
  // For one that must wait its turn, so that any number can. Sending it will then take a copy.
  void ReleaseDescriptor() { file_ = Fd(); }

 private:
  friend class FunctionReader;
  friend class Sender;
  friend class Receiver;

  std::string small_;
  std::shared_ptr<Mapping> attachment_;
  std::shared_ptr<Mapping> writable_;
  Fd file_;
};

class Sender {
 public:
  // Once it has sent `window` bytes of attachments, there is no room until all have been received.
  Sender(Ring& ring, const Fd& attachments, size_t window = SIZE_MAX)
      : ring_(ring), attachments_(attachments), window_(window) {}

  // Returns its position, unless there is no room.
  std::optional<uint64_t> TrySend(Envelope envelope, Body& body);
  RingWriter& ring() { return ring_; }

 private:
  RingWriter ring_;
  const Fd& attachments_;
  const size_t window_;
  size_t unconfirmed_ = 0;
};

class Receiver {
 public:
  Receiver(Ring& ring, const Fd& attachments) : ring_(ring), attachments_(attachments) {}

  // As RingReader's. Both throw ProtocolError. Take() adds the attachment, if there is one; only
  // one reader at a time may take such a message.
  RingReader::Found Peek(Envelope& envelope, Body& body);
  bool Take(const Envelope& envelope, Body& body);
  const RingReader& ring() const { return ring_; }

 private:
  RingReader ring_;
  const Fd& attachments_;
};

}  // namespace treadle::lane
