#include "server/lane/pipe.h"

namespace treadle::lane {
namespace {

// By system call, which spares the writer a fault for each page.
Fd Wrap(size_t size, std::string_view head, std::span<const std::string_view> pieces = {}) {
  Fd file = Mapping::NewFile(size);
  size_t at = 0;
  const auto append = [&](std::string_view part) {
    WriteAt(file, Body::Align(at), part);
    at = Body::Align(at) + part.size();
  };
  append(head);
  for (const std::string_view piece : pieces) append(piece);
  return file;
}

}  // namespace

Body::Body(std::string head, std::span<const std::string_view> pieces) {
  size_t size = head.size();
  for (const std::string_view piece : pieces) size = Align(size) + piece.size();
  if (size > Ring::kMaxBody) {
    file_ = Wrap(size, head, pieces);
    attachment_ = std::make_shared<Mapping>(file_, /*shared=*/false);
    return;
  }
  small_ = std::move(head);
  small_.reserve(size);
  for (const std::string_view piece : pieces) {
    small_.resize(Align(small_.size()));
    small_.append(piece);
  }
}

std::optional<uint64_t> Sender::TrySend(Envelope envelope, Body& body) {
  if (!ring_.HasRoom(body.small_.size())) return std::nullopt;
  if (body.attachment_ != nullptr) {
    if (unconfirmed_ > 0 && AllReceived(attachments_)) unconfirmed_ = 0;
    if (unconfirmed_ >= window_ || !HasRoom(attachments_)) return std::nullopt;
    if (!body.file_.valid()) body.file_ = Wrap(body.bytes().size(), body.bytes());
    if (!SendFile(attachments_, std::exchange(body.file_, Fd()), envelope.task))
      return std::nullopt;
    envelope.in_attachment = 1;
    unconfirmed_ += body.bytes().size();
  }
  return ring_.Write(envelope, body.small_);
}

RingReader::Found Receiver::Peek(Envelope& envelope, Body& body) {
  body.attachment_ = body.writable_ = nullptr;
  return ring_.Peek(envelope, body.small_);
}

bool Receiver::Take(const Envelope& envelope, Body& body) {
  if (!ring_.Take()) return false;
  if (envelope.in_attachment == 0) return true;
  TaggedFiles received = ReceiveFiles(attachments_);
  // A reader that died may have left one behind.
  while (!received.files.empty() && received.tag < envelope.task) {
    received = ReceiveFiles(attachments_);
  }
  if (received.files.size() != 1 || received.tag != envelope.task) {
    throw ProtocolError("an attachment is missing, or there is no descriptor for it");
  }
  body.attachment_ = std::make_shared<Mapping>(received.files[0], /*shared=*/false);
  body.writable_ = std::make_shared<Mapping>(received.files[0], /*shared=*/false);
  return true;
}

}  // namespace treadle::lane
