#include "server/coordinator/order_sender.h"

#include "server/wire/frames.h"

namespace treadle::coordinator {

OrderSender::~OrderSender() {
  for (auto& [engine, frame] : frames_) supervisor_.Send(engine, std::move(frame.orders));
}

internal::Order& OrderSender::Add(scheduler::EngineId engine, store::JobId job, size_t bytes) {
  Frame& frame = FrameFor(engine);
  frame.bytes += bytes;
  internal::Order& order = *frame.orders.add_orders();
  order.set_job(job);
  return order;
}

void OrderSender::AddRun(const scheduler::Dispatch& dispatch, JobLoader::Loaded loaded) {
  const size_t call_bytes = loaded.call ? loaded.call->arguments().size() : 0;
  // Only a job's first dispatch shares its run, so their fences and attempts are the same.
  if (loaded.call && FrameFor(dispatch.engine).latest_run == loaded.run) {
    return Add(dispatch.engine, dispatch.job, call_bytes).mutable_run_next()->Swap(&*loaded.call);
  }
  internal::Run& run =
      *Add(dispatch.engine, dispatch.job, loaded.run->ByteSizeLong() + call_bytes).mutable_run();
  if (loaded.call) {
    run = *loaded.run;
    run.set_public_id(loaded.call->public_id());
    run.set_arguments(loaded.call->arguments());
  } else {
    run.Swap(loaded.run.get());
  }
  run.set_fence(dispatch.fence);
  run.set_attempt(dispatch.attempt);
  run.mutable_suspects()->Assign(dispatch.suspects.begin(), dispatch.suspects.end());
  if (dispatch.member) {
    internal::Member& member = *run.mutable_member();
    member.set_id(dispatch.engine);
    member.set_index(dispatch.member->index);
    member.set_count(dispatch.member->count);
    member.mutable_lost()->Assign(dispatch.member->lost.begin(), dispatch.member->lost.end());
  }
  frames_[dispatch.engine].latest_run = std::move(loaded.run);
}

OrderSender::Frame& OrderSender::FrameFor(scheduler::EngineId engine) {
  Frame& frame = frames_[engine];
  if (frame.bytes > wire::kFrameTarget) supervisor_.Send(engine, std::exchange(frame, {}).orders);
  return frame;
}

}  // namespace treadle::coordinator
