"""`fs` and `subprocess` for any place where Python can be started. A library for providers, and no seam.

A world only opens a channel. Through it goes an outpost, `seamline.machine`, which does the work where the files are.
"""

from seamline.world.channel import Channel, Unreachable, piped
from seamline.world.world import World, tell_the_model

__all__ = ["Channel", "Unreachable", "World", "piped", "tell_the_model"]
