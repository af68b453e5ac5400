"""Providers with one fault each. Each class names the rule that must catch it, and what that must find."""

from rig.broken import fs, http, llm, sessions, shell, skills, subagents, subprocess, tools
from rig.broken.catalog import FAULTS

__all__ = ["FAULTS", "fs", "http", "llm", "sessions", "shell", "skills", "subagents", "subprocess", "tools"]
