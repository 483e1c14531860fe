// The tickets that are with the engine. They are sent in the order of their numbers and mostly end
// in that order too, which a queue serves with no allocation for each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

namespace treadle::lane {

template <typename Ticket>
class Sent {
 public:
  // `number` is above all that are here.
  void Add(uint64_t number, std::shared_ptr<Ticket> ticket) {
    places_.emplace_back(number, std::move(ticket));
  }

  // Null if it is not here.
  Ticket* Find(uint64_t number) {
    const auto place = PlaceOf(number);
    return place == places_.end() ? nullptr : place->second.get();
  }

  // Returns it; or null, if it is not here.
  std::shared_ptr<Ticket> Remove(uint64_t number) {
    const auto place = PlaceOf(number);
    if (place == places_.end() || place->second == nullptr) return nullptr;
    std::shared_ptr<Ticket> ticket = std::move(place->second);
    for (++gaps_; !places_.empty() && places_.front().second == nullptr; --gaps_) {
      places_.pop_front();
    }
    if (gaps_ > kFewGaps + (places_.size() / 2)) {
      gaps_ -= std::erase_if(places_, [](const Place& it) { return it.second == nullptr; });
    }
    return ticket;
  }

  // In order.
  std::vector<std::shared_ptr<Ticket>> List() const {
    std::vector<std::shared_ptr<Ticket>> tickets;
    for (const auto& [number, ticket] : places_) {
      if (ticket != nullptr) tickets.push_back(ticket);
    }
    return tickets;
  }

  size_t places() const { return places_.size(); }

 private:
  using Place = std::pair<uint64_t, std::shared_ptr<Ticket>>;
  static constexpr size_t kFewGaps = 64;

  auto PlaceOf(uint64_t number) {
    if (places_.empty() || places_.front().first == number) return places_.begin();
    // Where it is unless gaps have been closed.
    const uint64_t guess = number - places_.front().first;
    if (guess < places_.size() && places_[guess].first == number) return places_.begin() + guess;
    const auto place = std::ranges::lower_bound(places_, number, {}, &Place::first);
    return place != places_.end() && place->first == number ? place : places_.end();
  }

  std::deque<Place> places_;
  size_t gaps_ = 0;
};

}  // namespace treadle::lane
