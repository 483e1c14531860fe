#include "server/lane/link.h"

#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

namespace treadle::lane {
namespace {

template <typename Shape>
Shape& Salted(const Mapping& memory, Ring Shape::* ring) {
  auto& layout = *reinterpret_cast<Shape*>(memory.bytes().data());
  Check(getrandom(&(layout.*ring).salt, sizeof(Ring::salt), 0), "getrandom");
  return layout;
}

}  // namespace

Member::Member(MemberId id, Ends ends)
    : id(id),
      far(std::move(ends)),
      memory(far->own_memory = Mapping::NewFile(sizeof(MemberLayout)), /*shared=*/true),
      layout(Salted(memory, &MemberLayout::replies)) {
  layout.id = id;
  std::tie(control, far->control) = SocketPair();
  std::tie(attachments, far->reply_attachments) = SocketPair();
}

Link::Link()
    : file(Mapping::NewFile(sizeof(Layout))),
      memory(file, /*shared=*/true),
      layout(Salted(memory, &Layout::tasks)) {
  std::tie(attachments, far_attachments) = SocketPair();
  layout.client_core = -1;
  layout.mean_seconds = 1;
  layout.sleepers = Layout::kWakeupFd;  // The listener may have armed the last link.
}

Member& Link::AddMember(MemberId id, const Fd& wakeup) {
  return members.emplace_back(id, Ends{.memory = Duplicate(file),
                                       .functions = Duplicate(functions.file()),
                                       .task_attachments = Duplicate(far_attachments),
                                       .wakeup = Duplicate(wakeup)});
}

Member& Link::Find(MemberId id) {
  const auto found = std::ranges::find(members, id, &Member::id);
  if (found == members.end()) throw std::invalid_argument("the link has no such member");
  return *found;
}

uint64_t Link::Dismiss(Member& member) {
  member.layout.has_left = true;
  // A child of a fork may still have a copy of the socket.
  shutdown(member.control.get(), SHUT_RDWR);
  for (auto* role : {&layout.leader, &layout.spinner, &layout.attachment_reader}) {
    Resign(*role, member.id);
  }
  return member.layout.task;
}

void Link::WakeOne(uint64_t position) {
  Fence(std::memory_order_seq_cst);
  for (Member& member : members) {
    if (member.layout.asleep.load(std::memory_order_relaxed) == 0) continue;
    if (layout.tasks.cursor >= position && layout.spinner != 0) return;
    if (member.layout.asleep.exchange(0) != 0 && SendWord(member.control, kWakeUp)) return;
  }
}

void Link::WakeAllMembers() {
  for (Member& member : members) {
    if (ClearFlag(member.layout.asleep) != 0) SendWord(member.control, kWakeUp);
  }
}

void Link::Break() {
  usable = false;
  for (const Member& member : members) shutdown(member.control.get(), SHUT_RDWR);
}

void Link::CloseDescriptors() {
  for (Fd* each : {&file, &functions.file(), &attachments, &far_attachments}) *each = Fd();
  for (Member& member : members) {
    member.far.reset();
    member.control = Fd();
    member.attachments = Fd();
  }
}

}  // namespace treadle::lane
