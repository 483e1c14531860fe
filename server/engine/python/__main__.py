"""`PYTHON lib/treadle ...` makes an engine of a Python that can be one."""

import treadle_host.launch

# Scripts' functions say that they are from __main__, so it must hold no names like theirs.
treadle_host.launch.main()
