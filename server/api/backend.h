// What the calls are served from. Any thread may use any member.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "server/activity/job_stats.h"
#include "server/activity/recorder.h"
#include "server/api/stream_relay.h"
#include "server/coordinator/coordinator.h"
#include "server/posix/random.h"
#include "server/store/disk_threads.h"
#include "server/store/store.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

struct Backend {
  store::Store& store;
  coordinator::Coordinator& coordinator;
  activity::Recorder& recorder;
  activity::JobStats& stats;
  const v1::GetServerInfoResponse info;

  // Tells this daemon from earlier ones.
  const std::string instance = posix::RandomHex(4);
  // How many streams have begun to take from result queues.
  std::atomic<uint64_t> consumers = 0;
  StreamRelays relays;
  // Unlike gRPC's threads and the coordinator's, these may wait for the disk.
  store::DiskThreads threads{4};
};

}  // namespace treadle::api
