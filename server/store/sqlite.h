// A thin layer over one SQLite connection, for one thread at a time.
//
//   for (Rows rows = db.Query("SELECT name FROM jobs WHERE id > ?", 7); rows.Next();) {
//     Use(rows.Text(0));
//   }
//
// Failures throw Error.
#pragma once

#include <google/protobuf/message_lite.h>

#include <concepts>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

struct sqlite3;
struct sqlite3_stmt;

namespace treadle::store {

struct Error : std::exception {
  explicit Error(absl::Status status) : status(std::move(status)) {}
  const char* what() const noexcept override { return "store error"; }
  absl::Status status;
};

// Throws Error unless it is OK.
void Require(const absl::Status& status);
// Turns the Error, or the file system's error, that `body` throws back into a status.
absl::Status Catching(absl::FunctionRef<void()> body);
// The same, only for a row that is gone or damaged, which need not fail the whole transaction.
absl::Status CatchingBadRows(absl::FunctionRef<void()> body);

// Binds as a BLOB, where a plain string binds as TEXT.
struct Bytes {
  std::string_view value;
};

// A running statement. Text and bytes stay valid until the next call of Next().
class Rows {
 public:
  Rows(Rows&& other) noexcept : statement_(std::exchange(other.statement_, nullptr)) {}
  ~Rows();

  bool Next();
  bool IsNull(int column) const;
  int64_t Int(int column) const;
  std::string_view Text(int column) const;
  void Parse(int column, google::protobuf::MessageLite& message) const;

 private:
  friend class Database;
  explicit Rows(sqlite3_stmt* statement) : statement_(statement) {}

  void BindInt(int index, int64_t value);
  void Bind(int index, std::string_view text);
  void Bind(int index, Bytes bytes);
  void Bind(int index, const google::protobuf::MessageLite& message);
  template <typename Number>
    requires std::integral<Number> || std::is_enum_v<Number>
  void Bind(int index, Number value) {
    BindInt(index, static_cast<int64_t>(value));
  }
  template <typename T>
  void Bind(int index, const std::optional<T>& value) {
    if (value) Bind(index, *value);
  }

  sqlite3_stmt* statement_;
};

class Database {
 public:
  enum class Mode : uint8_t {
    kReadWrite,
    kReadOnly,
    kImmutable,  // Read-only, and makes no side files; ignores the write-ahead log.
  };

  Database(const std::filesystem::path& path, Mode mode, const char* vfs);
  ~Database();
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  // `sql` is prepared once and found again by its address, so it must be a constant.
  template <typename... Values>
  Rows Query(const char* sql, const Values&... values) {
    Rows rows(Prepare(sql));
    [[maybe_unused]] int index = 0;
    (rows.Bind(++index, values), ...);
    return rows;
  }

  // Returns how many rows changed.
  template <typename... Values>
  int64_t Execute(const char* sql, const Values&... values) {
    Query(sql, values...).Next();
    return changes();
  }

  // The first column of the first row; zero if there is none.
  template <typename... Values>
  int64_t Scalar(const char* sql, const Values&... values) {
    Rows rows = Query(sql, values...);
    return rows.Next() ? rows.Int(0) : 0;
  }

  // The first column of every row, as integers or as strings.
  template <typename T, typename... Values>
  std::vector<T> Column(const char* sql, const Values&... values) {
    std::vector<T> column;
    for (Rows rows = Query(sql, values...); rows.Next();) {
      if constexpr (std::integral<T>) {
        column.push_back(rows.Int(0));
      } else {
        column.emplace_back(rows.Text(0));
      }
    }
    return column;
  }

  // Any number of statements, not cached.
  void Script(const std::string& sql);
  // Replaces its contents with one snapshot of `source`, whose writers go on meanwhile.
  void CopyFrom(Database& source);
  // Has each commit leave the length of the log in `*pages`, in place of SQLite's own checkpoints.
  // Null stops that.
  void CountLogPages(int* pages);
  // Ends the open transaction, if there is one, without its changes.
  void Rollback() noexcept;
  int64_t page_size();

 private:
  sqlite3_stmt* Prepare(const char* sql);
  int64_t changes() const;

  sqlite3* connection_ = nullptr;
  int64_t page_size_ = 0;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace treadle::store
