// The client's side of what layout.h describes. Not thread-safe.
#pragma once

#include <list>
#include <optional>

#include "server/lane/function_file.h"
#include "server/lane/layout.h"
#include "server/lane/pipe.h"

namespace treadle::lane {

struct Member {
  // `ends` has those that all members share.
  Member(MemberId id, Ends ends);

  const MemberId id;
  std::optional<Ends> far;  // Until they are handed over.
  const Mapping memory;
  MemberLayout& layout;
  Fd control;
  Fd attachments;
  Receiver replies{layout.replies, attachments};
};

struct Link {
  Link();

  Member& AddMember(MemberId id, const Fd& wakeup);
  Member& Find(MemberId id);
  // It takes no task from now on. Returns the last that it has taken, or zero.
  uint64_t Dismiss(Member& member);
  // For the task at `position`, which has just been sent.
  void WakeOne(uint64_t position);
  void WakeAllMembers();
  // Every member then finds that it has ended, and so does the I/O thread.
  void Break();
  void CloseDescriptors();

  Fd file;
  const Mapping memory;
  Layout& layout;
  FunctionWriter functions;
  Fd attachments;
  Fd far_attachments;
  Sender tasks{layout.tasks, attachments};
  std::list<Member> members;
  bool usable = true;
};

}  // namespace treadle::lane
