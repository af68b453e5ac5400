"""File and process operations on the current machine, as a library for providers of `fs` and `subprocess`.

The local providers call this package directly. `seamline.world` sends its source to a sandbox or another machine, and
runs it there. So the package must need only Python 3.9 and the standard library, and import nothing else from Seamline.
"""

from seamline.machine.files import Disk
from seamline.machine.programs import Programs, without_credentials
from seamline.machine.reading import encoding_of
from seamline.machine.searching import SECONDS_PER_SEARCH

__all__ = ["SECONDS_PER_SEARCH", "Disk", "Programs", "encoding_of", "without_credentials"]
