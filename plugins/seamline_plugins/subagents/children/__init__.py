"""Subagents in this process: another session of the same profile, under the caller's."""
