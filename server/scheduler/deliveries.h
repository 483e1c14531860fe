// The rules of the result queues: who holds a final job, and who may settle it. A state machine
// without I/O, threads or a clock. Not thread-safe.
//
// The queues may be far larger than memory, so their entries are in a Table. Methods that take one
// change only the table, and may be rolled back. The leases that they return are given to Hold()
// once that has been committed.
//
//   waiting -- Deliver --> held -- Acknowledge --> off the queue
//      ^                    |
//      +----- PutBack ------+  its lease or its nack's delay has ended, or its consumer has left
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/scheduler/actions.h"
#include "server/scheduler/job.h"

namespace treadle::scheduler {

inline constexpr std::string_view kDefaultQueue = "default";
inline constexpr std::string_view kDeadLetterSuffix = ".dead";

using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

// One outcome's place on a result queue.
struct QueueEntry {
  static QueueEntry For(const Finish& finish);

  // Whether its job may be removed before its time, to make room.
  bool disposable() const {
    return read && (queue.empty() || (queue == kDefaultQueue && !held_until));
  }

  std::string queue;  // Empty once it is acknowledged, or if its job is not durable.
  uint32_t deliveries = 0;
  uint64_t token = 0;  // That of its latest delivery.
  // Set while it is hidden from consumers: to when a restart would put it back.
  std::optional<WallTime> held_until;
  bool read = false;
};

class Deliveries {
 public:
  class Table {
   public:
    virtual ~Table() = default;
    // None if the job is unfinished, or gone.
    virtual std::optional<QueueEntry> Entry(JobId job) = 0;
    virtual void SetEntry(JobId job, const QueueEntry& entry) = 0;
  };

  // A delivery. It counts until its job is delivered again or retried, even after its lease.
  struct Ticket {
    JobId job = 0;
    // Without one it stands for the latest, whoever has that.
    std::optional<uint64_t> token;
  };

  struct Lease {
    JobId job = 0;
    uint64_t token = 0;
    uint64_t consumer = 0;  // Zero during a nack's delay.
    Time until = Time::max();
  };

  // A job that comes back after `max_deliveries` moves to its queue's dead-letter queue.
  Deliveries(uint32_t max_deliveries, uint64_t seed)
      : max_deliveries_(max_deliveries), random_(seed) {}

  // The job must be waiting on a queue.
  Lease Deliver(Table& table, JobId job, uint64_t consumer, Time until);
  // Returns false if the ticket no longer counts.
  static bool Acknowledge(Table& table, const Ticket& ticket);
  // A nack. Returns none if the ticket no longer counts, or its job is acknowledged.
  static std::optional<Lease> Postpone(Table& table, const Ticket& ticket, Time until,
                                       WallTime wall_until);
  // Returns the entry, if this has left it waiting on a queue.
  std::optional<QueueEntry> PutBack(Table& table, const Lease& ended) const;
  static void MarkRead(Table& table, JobId job);

  // It takes the place of the job's earlier lease.
  void Hold(const Lease& lease);
  // Returns false if the delivery's lease has ended.
  bool Renew(const Ticket& ticket, Time until);
  // The job has left its queue.
  void Forget(JobId job);
  // These end leases, and return them for PutBack().
  std::vector<Lease> Expire(Time now);
  std::vector<Lease> Leave(uint64_t consumer);
  Time NextDeadline() const;

 private:
  Lease End(JobId job);

  const uint32_t max_deliveries_;
  std::mt19937_64 random_;
  std::map<JobId, Lease> leases_;
  std::set<std::pair<uint64_t, JobId>> by_consumer_;
  std::set<std::pair<Time, JobId>> by_deadline_;
};

}  // namespace treadle::scheduler
