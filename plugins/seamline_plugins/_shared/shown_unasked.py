"""Limits on what a row shows the model without a call that asks for it."""

from seamline.sessions import Permit, Session
from seamline.tools import Tools

# Installed packages may bring skills and instructions, which are not the project's.
PACKAGE_FOLDERS = ("node_modules", "__pycache__", "site-packages")


async def may_use(tools: Tools, session: Session, name: str) -> bool:
    """Return whether the session has a tool and may call it. If not, nothing else may show what the tool would."""
    name = tools.prefix + name
    return any(spec.name == name for spec in tools.specs(session)) and await session.allows(Permit("tool", name, None))
