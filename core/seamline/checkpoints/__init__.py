"""Keeping what `fs` writes over, and undoing a turn with it. The plugin, the command and any face share this."""

from seamline.checkpoints.saving import checkpoint
from seamline.checkpoints.undo import Undo, plan_undo

__all__ = ["Undo", "checkpoint", "plan_undo"]
