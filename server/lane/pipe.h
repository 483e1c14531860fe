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
    return parcel_ == nullptr ? small_
                              : std::string_view(parcel_->bytes().data(), parcel_->bytes().size());
  }
  // Null unless it is large.
  const std::shared_ptr<Mapping>& parcel() const { return parcel_; }
  // A second mapping of a received parcel, whose changes bytes() does not show. Only the first
  // caller gets it.
  std::shared_ptr<Mapping> ClaimWritable() const {
    return writable_ != nullptr && writable_->Claim() ? writable_ : nullptr;
  }
  // For one that must wait its turn, so that any number can. Sending it will then take a copy.
  void ReleaseDescriptor() { file_ = Fd(); }

 private:
  friend class Sender;
  friend class Receiver;

  std::string small_;
  std::shared_ptr<Mapping> parcel_;
  std::shared_ptr<Mapping> writable_;
  Fd file_;
};

class Sender {
 public:
  // Once it has sent `window` bytes of parcels, there is no room until all have been received.
  Sender(Ring& ring, const Fd& parcels, size_t window = SIZE_MAX)
      : ring_(ring), parcels_(parcels), window_(window) {}

  // Returns its position, unless there is no room.
  std::optional<uint64_t> TrySend(Envelope envelope, Body& body);
  RingWriter& ring() { return ring_; }

 private:
  RingWriter ring_;
  const Fd& parcels_;
  const size_t window_;
  size_t unconfirmed_ = 0;
};

class Receiver {
 public:
  Receiver(Ring& ring, const Fd& parcels) : ring_(ring), parcels_(parcels) {}

  // Passes over what was withdrawn, but not for ever. Throws Rubbish.
  bool TryReceive(Envelope& envelope, Body& body);
  RingReader& ring() { return ring_; }

 private:
  RingReader ring_;
  const Fd& parcels_;
};

}  // namespace treadle::lane
