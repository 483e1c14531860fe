// The methods of JobService: who may call each, and its handler.
#pragma once

#include <google/protobuf/descriptor.h>

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/call.h"

namespace treadle::api {

const google::protobuf::ServiceDescriptor& JobServiceDescriptor();

// Every transport starts its calls here. It fails with UNIMPLEMENTED for an unknown method, and
// with PERMISSION_DENIED if the caller's role may not call it.
absl::StatusOr<std::unique_ptr<Call>> StartCall(std::string_view method, CallContext context);

}  // namespace treadle::api
