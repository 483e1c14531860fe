#include "server/wire/errors.h"

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/posix/shortage.h"

namespace treadle::wire {
namespace {

constexpr std::string_view kDetailUrl = "type.googleapis.com/treadle.v1.ErrorDetail";
constexpr size_t kMaxIdBytes = 64;

absl::Status WithDetail(absl::Status status, v1::ErrorDetail::Reason reason,
                        std::string_view id = {}) {
  v1::ErrorDetail detail;
  detail.set_reason(reason);
  if (id.size() <= kMaxIdBytes) detail.set_id(id);
  status.SetPayload(kDetailUrl, detail.SerializeAsCord());
  return status;
}

std::string Quoted(std::string_view id) {
  return absl::StrCat("'", absl::CHexEscape(id.substr(0, kMaxIdBytes)), "'");
}

}  // namespace

absl::Status NoSuchJobError(std::string_view id) {
  return WithDetail(absl::NotFoundError("there is no job " + Quoted(id) +
                                        ": it never existed here, or has expired"),
                    v1::ErrorDetail::REASON_NO_SUCH_JOB, id);
}

absl::Status JobExpiredError() {
  return WithDetail(absl::NotFoundError("the job has expired"),
                    v1::ErrorDetail::REASON_NO_SUCH_JOB);
}

absl::Status NoSuchBlobError(std::string_view id) {
  return WithDetail(absl::NotFoundError("there is no blob " + Quoted(id)),
                    v1::ErrorDetail::REASON_NO_SUCH_BLOB, id);
}

absl::Status StoppingError() {
  return WithDetail(absl::UnavailableError("the daemon is stopping"),
                    v1::ErrorDetail::REASON_STOPPING);
}

absl::Status ConnectionRefusedError() {
  return WithDetail(posix::NoDescriptorError(), v1::ErrorDetail::REASON_CONNECTION_REFUSED);
}

v1::ErrorDetail DetailOf(const absl::Status& status) {
  v1::ErrorDetail detail;
  const auto payload = status.GetPayload(kDetailUrl);
  return payload && detail.ParseFromString(*payload) ? detail : v1::ErrorDetail();
}

bool IsStopping(const absl::Status& status) {
  return !status.ok() && DetailOf(status).reason() == v1::ErrorDetail::REASON_STOPPING;
}

}  // namespace treadle::wire
