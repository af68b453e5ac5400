"""Providers with one fault each. Each class names the rule that must catch the fault, and the text to expect."""

from rig.broken import fs, http, llm, sessions, shell, skills, subagents, subprocess, tools
from rig.broken.registry import FAULTS

__all__ = ["FAULTS", "fs", "http", "llm", "sessions", "shell", "skills", "subagents", "subprocess", "tools"]
