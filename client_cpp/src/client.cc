#include "treadle/client.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "src/connection.h"
#include "src/json_text.h"
#include "src/submission.h"

namespace treadle {
namespace {

constexpr std::string_view kUnix = "unix:";

std::string OrEnvironment(const std::string& given, const char* variable) {
  if (!given.empty()) return given;
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  return value == nullptr ? "" : value;
}

// The address as gRPC reads it, which is as a URI.
absl::StatusOr<std::string> TargetOf(std::string_view address) {
  if (address.empty()) {
    return absl::InvalidArgumentError(
        "no daemon is named: pass its address, or set TREADLE_ADDRESS");
  }
  if (address.starts_with(kUnix)) {
    // Absolute, so that it can reconnect after a change of directory.
    std::error_code error;
    const std::string path = std::filesystem::absolute(address.substr(kUnix.size()), error);
    std::string target(kUnix);
    for (const unsigned char letter : path) {
      if (absl::ascii_isalnum(letter) || letter == '/') {
        target += static_cast<char>(letter);
      } else {
        absl::StrAppend(&target, "%", absl::Hex(letter, absl::kZeroPad2));
      }
    }
    if (!error) return target;
  } else if (const size_t colon = address.rfind(':'); colon != std::string_view::npos) {
    const std::string_view port = address.substr(colon + 1);
    if (!port.empty() && std::ranges::all_of(port, absl::ascii_isdigit)) {
      return std::string(address);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the address '", address, "' is neither unix:PATH nor HOST:PORT"));
}

// Drops what a token file has around the token.
absl::StatusOr<std::string> CleanToken(std::string_view token) {
  token = absl::StripAsciiWhitespace(absl::StripPrefix(token, "\xEF\xBB\xBF"));
  if (std::ranges::all_of(token, absl::ascii_isprint)) return std::string(token);
  return absl::InvalidArgumentError("a token has only printable ASCII characters");
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  if (absl::StrContains(text.view(), "-----BEGIN ")) return text.str();
  return absl::InvalidArgumentError(absl::StrCat("cannot read PEM certificates from ", path));
}

absl::Status CheckFunction(std::string_view name) {
  if (name.empty()) return absl::InvalidArgumentError("a job needs a function's name");
  return detail::CheckUtf8(name, "the function's name");
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const ConnectOptions& options, absl::Time deadline) {
  const std::string address = OrEnvironment(options.address, "TREADLE_ADDRESS");
  ABSL_ASSIGN_OR_RETURN(const std::string target, TargetOf(address));
  ABSL_ASSIGN_OR_RETURN(std::string token,
                        CleanToken(OrEnvironment(options.token, "TREADLE_TOKEN")));
  std::string certificates;
  if (const std::string ca_file = OrEnvironment(options.ca_file, "TREADLE_CA_FILE");
      !ca_file.empty() && !address.starts_with(kUnix)) {
    ABSL_ASSIGN_OR_RETURN(certificates, ReadCertificates(ca_file));
  }
  auto connection = std::make_shared<const detail::Connection>(
      detail::Transport::Create(target, std::move(token), certificates, options.outage_limit),
      address, options.outage_limit);
  ABSL_RETURN_IF_ERROR(connection->AwaitDaemon(deadline));
  return Client(std::move(connection));
}

absl::StatusOr<std::vector<std::string>> Client::Functions(absl::Time deadline) const {
  ABSL_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse server, connection_->ServerInfo(deadline));
  return std::vector<std::string>(server.functions().begin(), server.functions().end());
}

absl::StatusOr<Job> Client::Submit(std::string_view function, const Json& arguments,
                                   const JobOptions& options, absl::Time deadline) const {
  ABSL_RETURN_IF_ERROR(CheckFunction(function));
  detail::Submission submission(*connection_, deadline);
  ABSL_RETURN_IF_ERROR(submission.SetOptions(options));
  v1::Call& call = *submission.spec().mutable_call();
  call.set_name(function);
  if (!arguments.is_null()) {
    ABSL_RETURN_IF_ERROR(submission.PackArguments(arguments, *call.mutable_arguments()));
  }
  ABSL_ASSIGN_OR_RETURN(std::string id, submission.Store());
  return Job(connection_, std::move(id));
}

absl::StatusOr<Job> Client::Map(std::string_view function, const Json& items,
                                const JobOptions& options, absl::Time deadline) const {
  ABSL_RETURN_IF_ERROR(CheckFunction(function));
  detail::Submission submission(*connection_, deadline);
  ABSL_RETURN_IF_ERROR(submission.SetOptions(options));
  v1::Map& map = *submission.spec().mutable_map();
  map.set_name(function);
  ABSL_RETURN_IF_ERROR(submission.PackItems(items, *map.mutable_source()->mutable_items()));
  ABSL_ASSIGN_OR_RETURN(std::string id, submission.Store());
  return Job(connection_, std::move(id));
}

absl::StatusOr<Job> Client::MapReduce(const MapReduceFunctions& functions, const Json& items,
                                      const JobOptions& options, absl::Time deadline) const {
  ABSL_RETURN_IF_ERROR(CheckFunction(functions.mapper));
  ABSL_RETURN_IF_ERROR(detail::CheckUtf8(functions.combine, "combine's name"));
  ABSL_RETURN_IF_ERROR(detail::CheckUtf8(functions.reduce, "reduce's name"));
  detail::Submission submission(*connection_, deadline);
  ABSL_RETURN_IF_ERROR(submission.SetOptions(options));
  v1::MapReduce& work = *submission.spec().mutable_map_reduce();
  work.set_mapper(functions.mapper);
  work.set_combine(functions.combine);
  work.set_reduce(functions.reduce);
  ABSL_RETURN_IF_ERROR(submission.PackItems(items, *work.mutable_source()->mutable_items()));
  ABSL_ASSIGN_OR_RETURN(std::string id, submission.Store());
  return Job(connection_, std::move(id));
}

absl::StatusOr<Job> Client::FindJob(std::string_view id, absl::Time deadline) const {
  ABSL_RETURN_IF_ERROR(detail::CheckUtf8(id, "the job's id"));
  Job job(connection_, std::string(id));
  ABSL_RETURN_IF_ERROR(job.Status(deadline).status());
  return job;
}

ResultQueue Client::Results(std::string_view queue, absl::Duration lease) const {
  return {connection_, queue, lease};
}

}  // namespace treadle
