// JobService over gRPC. No call holds a thread while it waits.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/status.h>

#include <memory>

#include "server/api/backend.h"

namespace treadle::api {

// It has every method of service.proto, and takes every caller for a client.
std::unique_ptr<grpc::Service> MakeGrpcService(Backend& backend);

// The error's detail goes in the trailing metadata of `call`.
grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& call);

}  // namespace treadle::api
