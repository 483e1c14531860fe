#include "server/api/stream_relay.h"

#include "absl/status/status_macros.h"
#include "server/api/feeds.h"
#include "server/api/validation.h"
#include "server/posix/random.h"

namespace treadle::api {
namespace {

constexpr size_t kMaxStreamValueBytes = size_t{8} << 20;
constexpr size_t kMaxStreamErrorBytes = size_t{8} << 10;
// Above the window that the ends keep to; see client_py/src/treadle/_worker/streams/window.py.
constexpr size_t kMaxBacklogBytes = size_t{32} << 20;

// Even an empty value takes memory.
size_t Footprint(const std::string& value) { return value.size() + sizeof(std::string); }

}  // namespace

absl::Status StreamRelay::Enter(Side side, std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(seats_[side].entered, true)) {
    return absl::AlreadyExistsError("the stream's end has been taken before");
  }
  seats_[side].wake = std::move(wake);
  Seat& other = Opposite(side);
  other.rest.set_joined(true);
  if (other.wake) other.wake();
  return absl::OkStatus();
}

void StreamRelay::Leave(Side side) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(seats_[side].left, true)) return;
  seats_[side].wake = nullptr;
  Seat& other = Opposite(side);
  other.rest.set_left(true);
  if (other.wake) other.wake();
}

absl::Status StreamRelay::Say(Side side, v1::StreamNews news) {
  size_t bytes = 0;
  for (const std::string& value : news.values()) {
    ABSL_RETURN_IF_ERROR(CheckLimit("a stream's value", value.size(), kMaxStreamValueBytes));
    bytes += Footprint(value);
  }
  ABSL_RETURN_IF_ERROR(CheckLimit("a stream's error", news.error().size(), kMaxStreamErrorBytes));

  const std::scoped_lock lock(mutex_);
  Seat& other = Opposite(side);
  if (other.left) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckLimit("the stream's backlog", other.bytes + bytes, kMaxBacklogBytes));
  other.bytes += bytes;
  for (std::string& value : *news.mutable_values()) other.values.push_back(std::move(value));
  if (news.taken() != 0) {
    other.rest.mutable_news()->set_taken(other.rest.news().taken() + news.taken());
  }
  if (news.closed() && !other.rest.news().closed()) {
    other.rest.mutable_news()->set_closed(true);
    other.rest.mutable_news()->set_error(news.error());
  }
  if (other.wake) other.wake();
  return absl::OkStatus();
}

bool StreamRelay::Collect(Side side, v1::OpenStreamResponse& response) {
  const std::scoped_lock lock(mutex_);
  Seat& seat = seats_[side];
  size_t bytes = 0;
  for (; !seat.values.empty() && bytes < kResponseTarget; seat.values.pop_front()) {
    bytes += Footprint(seat.values.front());
    response.mutable_news()->add_values(std::move(seat.values.front()));
  }
  seat.bytes -= bytes;
  if (!seat.values.empty()) return true;
  response.MergeFrom(std::exchange(seat.rest, {}));
  return false;
}

std::string StreamRelays::Add(std::shared_ptr<StreamRelay> relay) {
  std::string id = posix::RandomHex(16);
  const std::scoped_lock lock(mutex_);
  relays_[id] = std::move(relay);
  return id;
}

absl::StatusOr<std::shared_ptr<StreamRelay>> StreamRelays::Find(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = relays_.find(id);
  if (found == relays_.end()) return absl::NotFoundError("the stream is unknown, or over");
  return found->second;
}

void StreamRelays::Remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  relays_.erase(id);
}

}  // namespace treadle::api
