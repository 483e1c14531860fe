// Comes first, to build for ordinary Python from the free-threaded one's headers. This is all that
// their two layouts depend on.
#pragma once

#include <pyconfig.h>

#undef Py_GIL_DISABLED
