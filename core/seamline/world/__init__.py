"""A library for providing `fs` and `subprocess` in any place where Python can be started.

A world only opens a channel. This package sends `seamline.machine` through the channel and runs it as the host server,
which does the work where the files are.
"""

from seamline.world.channel import Channel, Unreachable, piped
from seamline.world.world import World, tell_the_model

__all__ = ["Channel", "Unreachable", "World", "piped", "tell_the_model"]
