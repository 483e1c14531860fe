#include "server/concurrent/channel.h"  // Its folder is linked, but it is not among the HEADERS.
#include "server/concurrent/waiter.h"
#include "server/wire/launch.h"  // Its folder is not linked.
