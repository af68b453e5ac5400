"""An agent harness in which everything is a plugin.

To run an agent in a Python program, use `Harness`.
To write a plugin, use `hookimpl`, `Context` and `PluginConfig`. Each seam is a module, such as `seamline.llm`.
To write a provider, see the toolkits: `seamline.wire`, `seamline.world`, `seamline.agent_cli` and `seamline.testing`.
"""

from seamline._context import Context, Invocation
from seamline._harness import Harness
from seamline._harness.conversation import Conversation
from seamline._kernel.guards import Grants, Restriction
from seamline._kernel.plugins import PluginConfig, hookimpl
from seamline._kernel.registry import Seam
from seamline._kernel.tree import Finding
from seamline._util.errors import CompositionError, SeamlineError
from seamline._util.extras import require_extra
from seamline._util.home import seamline_home
from seamline._util.powers import Power
from seamline._util.secrets import Secrets
from seamline._util.variables import expand as expand_variables
from seamline._util.version import __version__

__all__ = [
    "CompositionError",
    "Context",
    "Conversation",
    "Finding",
    "Grants",
    "Harness",
    "Invocation",
    "PluginConfig",
    "Power",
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
