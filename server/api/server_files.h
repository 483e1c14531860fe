// The files of the daemon's own host that a client elsewhere may name.
#pragma once

#include "absl/status/status.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

// Looks only under `server.file_folders()`, and says nothing of what is outside them.
absl::Status FindFiles(const v1::GetServerInfoResponse& server, const v1::FindFilesRequest& request,
                       v1::FindFilesResponse& response);

}  // namespace treadle::api
