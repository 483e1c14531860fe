// The database's tables, and the steps from each format version to the next.
#pragma once

#include <filesystem>

#include "server/store/file_system.h"
#include "server/store/sqlite.h"

namespace treadle::store {

// In a data folder.
inline constexpr char kDatabaseName[] = "treadle.db";
inline constexpr char kBlobsName[] = "blobs";
inline constexpr char kReserveName[] = "treadle.reserve";

// Each of these throws Error.

// Creates the database at `path`, whole or not at all.
void CreateDatabase(const std::filesystem::path& path, FileSystem& files);
// Refuses a database that is damaged, not ours, or of a newer format. Changes nothing in it.
void InspectDatabase(const std::filesystem::path& path, FileSystem& files);
// Brings it to the current format, in one transaction.
void Migrate(Database& db);

}  // namespace treadle::store
