"""An agent harness in which everything is a plugin. The vocabulary of each seam is in `seamline.<key>`."""

from seamline.conversation import Conversation
from seamline.errors import CompositionError, SeamlineError
from seamline.extras import require_extra
from seamline.face import Invocation
from seamline.harness import Harness
from seamline.home import seamline_home
from seamline.kernel.context import Context, Finding
from seamline.kernel.plugins import PluginConfig, hookimpl
from seamline.kernel.registry import Seam
from seamline.kernel.variables import expand as expand_variables
from seamline.version import __version__

__all__ = [
    "CompositionError",
    "Context",
    "Conversation",
    "Finding",
    "Harness",
    "Invocation",
    "PluginConfig",
    "Seam",
    "SeamlineError",
    "__version__",
    "expand_variables",
    "hookimpl",
    "require_extra",
    "seamline_home",
]
