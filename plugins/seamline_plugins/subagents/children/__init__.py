"""Subagents that run in this process. Each child is another session of the same profile."""
