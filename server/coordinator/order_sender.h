// Gathers orders for engines into frames, and sends the last of them when it is destroyed.
#pragma once

#include <map>
#include <memory>

#include "server/coordinator/job_loader.h"
#include "server/scheduler/actions.h"
#include "server/supervisor/supervisor.h"

namespace treadle::coordinator {

class OrderSender {
 public:
  explicit OrderSender(supervisor::Supervisor& supervisor) : supervisor_(supervisor) {}
  OrderSender(const OrderSender&) = delete;
  OrderSender& operator=(const OrderSender&) = delete;
  ~OrderSender();

  // The caller fills it in, with about so many bytes.
  internal::Order& Add(scheduler::EngineId engine, store::JobId job, size_t bytes = 0);
  void AddRun(const scheduler::Dispatch& dispatch, JobLoader::Loaded loaded);

 private:
  struct Frame {
    internal::Orders orders;
    size_t bytes = 0;
    std::shared_ptr<const internal::Run> latest_run;
  };

  Frame& FrameFor(scheduler::EngineId engine);

  supervisor::Supervisor& supervisor_;
  std::map<scheduler::EngineId, Frame> frames_;
};

}  // namespace treadle::coordinator
