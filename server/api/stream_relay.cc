#include "server/api/stream_relay.h"

#include "absl/status/status_macros.h"
#include "server/api/call.h"
#include "server/posix/random.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

constexpr size_t kMaxStreamValueBytes = size_t{8} << 20;
constexpr size_t kMaxStreamErrorBytes = size_t{8} << 10;
// Above the window that the ends keep to; see client_py/src/treadle/_worker/streams/window.py.
constexpr size_t kMaxBacklogBytes = size_t{32} << 20;

// Even an empty value takes memory.
size_t Footprint(const std::string& value) { return value.size() + sizeof(std::string); }

}  // namespace

// The other side may collect from within its wake, so that is called without the lock.
template <typename Change>
absl::Status StreamRelay::Update(Side side, const Change& change) {
  std::function<void()> wake;
  if (const concurrent::MutexLock lock(mutex_); true) {
    End& other = ends_[side == kOpener ? kJoiner : kOpener];
    ABSL_RETURN_IF_ERROR(change(ends_[side], other));
    wake = other.wake;
  }
  if (wake) wake();
  return absl::OkStatus();
}

absl::Status StreamRelay::Enter(Side side, std::function<void()> wake) {
  return Update(side, [&](End& own, End& other) {
    if (std::exchange(own.entered, true)) {
      return absl::AlreadyExistsError("the stream's end has been taken before");
    }
    own.wake = std::move(wake);
    other.rest.set_joined(true);
    return absl::OkStatus();
  });
}

void StreamRelay::Leave(Side side) {
  Update(side, [](End& own, End& other) {
    if (!std::exchange(own.left, true)) other.rest.set_left(true);
    own.wake = nullptr;
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status StreamRelay::Send(Side side, v1::StreamNews news) {
  size_t bytes = 0;
  for (const std::string& value : news.values()) {
    ABSL_RETURN_IF_ERROR(wire::CheckLimit("a stream's value", value.size(), kMaxStreamValueBytes));
    bytes += Footprint(value);
  }
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("a stream's error", news.error().size(), kMaxStreamErrorBytes));

  return Update(side, [&](End& /*own*/, End& other) -> absl::Status {
    if (other.left) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(
        wire::CheckLimit("the stream's backlog", other.bytes + bytes, kMaxBacklogBytes));
    other.bytes += bytes;
    for (std::string& value : *news.mutable_values()) other.values.push_back(std::move(value));
    if (news.taken() != 0) {
      other.rest.mutable_news()->set_taken(other.rest.news().taken() + news.taken());
    }
    if (news.closed() && !other.rest.news().closed()) {
      other.rest.mutable_news()->set_closed(true);
      other.rest.mutable_news()->set_error(news.error());
    }
    return absl::OkStatus();
  });
}

bool StreamRelay::Collect(Side side, v1::OpenStreamResponse& response) {
  const concurrent::MutexLock lock(mutex_);
  End& end = ends_[side];
  size_t bytes = 0;
  for (; !end.values.empty() && bytes < kResponseTarget; end.values.pop_front()) {
    bytes += Footprint(end.values.front());
    response.mutable_news()->add_values(std::move(end.values.front()));
  }
  end.bytes -= bytes;
  if (!end.values.empty()) return true;
  response.MergeFrom(std::exchange(end.rest, {}));
  return false;
}

std::string StreamRelays::Add(std::shared_ptr<StreamRelay> relay) {
  std::string id = posix::RandomHex(16);
  const concurrent::MutexLock lock(mutex_);
  relays_[id] = std::move(relay);
  return id;
}

absl::StatusOr<std::shared_ptr<StreamRelay>> StreamRelays::Find(const std::string& id) {
  const concurrent::MutexLock lock(mutex_);
  const auto found = relays_.find(id);
  if (found == relays_.end()) return absl::NotFoundError("the stream is unknown, or over");
  return found->second;
}

void StreamRelays::Remove(const std::string& id) {
  const concurrent::MutexLock lock(mutex_);
  relays_.erase(id);
}

}  // namespace treadle::api
