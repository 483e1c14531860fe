#include "server/daemon/daemon.h"

int main(int argc, char** argv) {
  treadle::store::FileSystem files;
  return treadle::daemon::Main(argc, argv, files);
}
