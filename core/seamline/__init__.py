"""An agent harness in which everything is a plugin. The vocabulary of each seam is in `seamline.<key>`."""

from seamline.harness import Harness
from seamline.harness.conversation import Conversation
from seamline.kernel.context import Context, Finding
from seamline.kernel.errors import CompositionError, SeamlineError
from seamline.kernel.extras import require_extra
from seamline.kernel.face import Invocation
from seamline.kernel.guards import Grants, Restriction
from seamline.kernel.home import seamline_home
from seamline.kernel.plugins import PluginConfig, hookimpl
from seamline.kernel.registry import Seam
from seamline.kernel.secrets import Secrets
from seamline.kernel.variables import expand as expand_variables
from seamline.kernel.version import __version__

__all__ = [
    "CompositionError",
    "Context",
    "Conversation",
    "Finding",
    "Grants",
    "Harness",
    "Invocation",
    "PluginConfig",
    "Restriction",
    "Seam",
    "SeamlineError",
    "Secrets",
    "__version__",
    "expand_variables",
    "hookimpl",
    "require_extra",
    "seamline_home",
]
