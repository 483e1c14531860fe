#pragma once

#include "server/store/file_system.h"

namespace treadle::daemon {

// treadled's main(), on the given file system. Once it listens, it prints a line
// "dashboard at LINK" if it has one, and "listening on ADDRESS" for each address; its log goes to
// standard error.
int Main(int argc, char** argv, store::FileSystem& files);

}  // namespace treadle::daemon
