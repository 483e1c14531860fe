#include "server/store/sqlite.h"

#include <sqlite3.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/posix/shortage.h"

namespace treadle::store {
namespace {

absl::Status LastStatus(sqlite3* connection) {
  const std::string_view message = sqlite3_errmsg(connection);
  const int code = sqlite3_extended_errcode(connection);
  const int cause = sqlite3_system_errno(connection);
  if (code == SQLITE_FULL ||
      ((code & 0xff) == SQLITE_IOERR && (cause == ENOSPC || cause == EDQUOT || cause == EFBIG))) {
    return absl::ResourceExhaustedError("the daemon's disk is full");
  }
  if ((code & 0xff) == SQLITE_CANTOPEN && cause == EMFILE) return posix::NoDescriptorError();
  if ((code & 0xff) == SQLITE_CORRUPT || code == SQLITE_NOTADB) return absl::DataLossError(message);
  return absl::InternalError(absl::StrCat("SQLite: ", message));
}

void Check(int result, sqlite3* connection) {
  if (result != SQLITE_OK) throw Error(LastStatus(connection));
}

// SQLite takes a null pointer for NULL, which an empty view may hold.
const char* NonNull(std::string_view text) { return text.empty() ? "" : text.data(); }

}  // namespace

void Require(const absl::Status& status) {
  if (!status.ok()) throw Error(status);
}

absl::Status Catching(absl::FunctionRef<void()> body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const Error& error) {
    return error.status;
  } catch (const std::filesystem::filesystem_error& error) {
    return absl::ErrnoToStatus(error.code().value(), error.path1().native());
  }
}

absl::Status CatchingBadRows(absl::FunctionRef<void()> body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const Error& error) {
    if (!absl::IsNotFound(error.status) && !absl::IsDataLoss(error.status)) throw;
    return error.status;
  }
}

Rows::~Rows() {
  if (statement_ == nullptr) return;
  sqlite3_reset(statement_);
  sqlite3_clear_bindings(statement_);
}

bool Rows::Next() {
  const int result = sqlite3_step(statement_);
  if (result != SQLITE_ROW && result != SQLITE_DONE) Check(result, sqlite3_db_handle(statement_));
  return result == SQLITE_ROW;
}

bool Rows::IsNull(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

int64_t Rows::Int(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Rows::Text(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Rows::Parse(int column, google::protobuf::MessageLite& message) const {
  if (!message.ParseFromString(Text(column))) {
    throw Error(
        absl::DataLossError(absl::StrCat("a stored ", message.GetTypeName(), " is damaged")));
  }
}

void Rows::BindInt(int index, int64_t value) {
  Check(sqlite3_bind_int64(statement_, index, value), sqlite3_db_handle(statement_));
}

void Rows::Bind(int index, std::string_view text) {
  Check(sqlite3_bind_text64(statement_, index, NonNull(text), text.size(), SQLITE_TRANSIENT,
                            SQLITE_UTF8),
        sqlite3_db_handle(statement_));
}

void Rows::Bind(int index, Bytes bytes) {
  Check(sqlite3_bind_blob64(statement_, index, NonNull(bytes.value), bytes.value.size(),
                            SQLITE_TRANSIENT),
        sqlite3_db_handle(statement_));
}

void Rows::Bind(int index, const google::protobuf::MessageLite& message) {
  Bind(index, Bytes{message.SerializeAsString()});
}

Database::Database(const std::filesystem::path& path, Mode mode, const char* vfs) {
  const std::string uri =
      absl::StrCat("file://",
                   absl::StrReplaceAll(std::filesystem::absolute(path).native(),
                                       {{"%", "%25"}, {"?", "%3f"}, {"#", "%23"}}),
                   mode == Mode::kImmutable ? "?immutable=1" : "");
  const int flags = SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX |
                    (mode == Mode::kReadWrite ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
  if (sqlite3_open_v2(uri.c_str(), &connection_, flags, vfs) != SQLITE_OK) {
    const absl::Status status = LastStatus(connection_);
    sqlite3_close(connection_);
    throw Error(status);
  }
  sqlite3_busy_timeout(connection_, 10'000);
  // Otherwise some statements are planned anew for each set of values.
  sqlite3_db_config(connection_, SQLITE_DBCONFIG_ENABLE_QPSG, 1, nullptr);
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

void Database::Script(const std::string& sql) {
  Check(sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr), connection_);
}

void Database::CopyFrom(Database& source) {
  sqlite3_backup* backup = sqlite3_backup_init(connection_, "main", source.connection_, "main");
  if (backup == nullptr) throw Error(LastStatus(connection_));
  const int result = sqlite3_backup_step(backup, /*nPage=*/-1);
  Check(sqlite3_backup_finish(backup), connection_);
  if (result != SQLITE_DONE) throw Error(absl::UnavailableError(sqlite3_errstr(result)));
}

void Database::CountLogPages(int* pages) {
  const auto note = [](void* count, sqlite3* /*connection*/, const char* /*name*/, int length) {
    *static_cast<int*>(count) = length;
    return SQLITE_OK;
  };
  sqlite3_wal_hook(connection_, pages == nullptr ? nullptr : +note, pages);
}

void Database::Rollback() noexcept {
  if (sqlite3_get_autocommit(connection_) != 0) return;
  sqlite3_exec(connection_, "ROLLBACK", nullptr, nullptr, nullptr);
}

int64_t Database::page_size() {
  if (page_size_ == 0) page_size_ = Scalar("PRAGMA page_size");
  return page_size_;
}

sqlite3_stmt* Database::Prepare(const char* sql) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr) {
    Check(sqlite3_prepare_v3(connection_, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr),
          connection_);
  }
  return statement;
}

int64_t Database::changes() const { return sqlite3_changes64(connection_); }

}  // namespace treadle::store
