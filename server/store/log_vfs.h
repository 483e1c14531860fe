// SQLite's own VFS, but with cheaper syncs of the write-ahead log.
//
// A sync costs about twice as much if it must also store the file's times or length. So this one
// syncs only the data, and grows the log ahead of its frames, with zeros. It also gathers a
// transaction's frames, which SQLite would write with two system calls each.
#pragma once

namespace treadle::store {

// Registers it the first time, and returns its name.
const char* LogVfs();

}  // namespace treadle::store
