"""Works the files and programs of the machine that it runs on. A library for providers, and no seam.

The local providers call it in this process. `seamline.world` sends its source to a sandbox or another machine, and
calls it there. So it needs only Python 3.9 and the standard library, and imports nothing else of Seamline.
"""

from seamline.machine.files import Disk
from seamline.machine.programs import Programs, without_credentials
from seamline.machine.searching import SECONDS_PER_SEARCH

__all__ = ["SECONDS_PER_SEARCH", "Disk", "Programs", "without_credentials"]
