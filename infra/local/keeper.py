"""Usage: keeper.py TAG COMMAND...

Run COMMAND, adopt whatever it orphans, and exit when nothing is left. A service is therefore
always exactly this process's descendants. TAG only marks this process's command line.
"""

import ctypes
import os
import sys
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
    with suppress(ChildProcessError):
        while True:
            os.wait()
