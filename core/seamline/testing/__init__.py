"""Tools for testing plugins: conformance suites, a scripted model and a model server. Needs pytest.

The fixtures `harness`, `workspace` and `model_server` are always available, and need no import.
"""

from seamline.scripted import Fails, ScriptedModel, calls
from seamline.testing.replay import assert_replays
from seamline.testing.server import ModelServer, Received, Response, events, lines
from seamline.testing.suites.fs import FsSuite, PosixFsSuite
from seamline.testing.suites.http import HttpLlmSuite
from seamline.testing.suites.llm import LlmSuite
from seamline.testing.suites.sessions import SessionsSuite
from seamline.testing.suites.shell import ShellSuite
from seamline.testing.suites.skills import SkillsSuite
from seamline.testing.suites.subagents import SubagentsSuite
from seamline.testing.suites.subprocess import SubprocessSuite
from seamline.testing.suites.tools import ToolsSuite

__all__ = [
    "Fails",
    "FsSuite",
    "HttpLlmSuite",
    "LlmSuite",
    "ModelServer",
    "PosixFsSuite",
    "Received",
    "Response",
    "ScriptedModel",
    "SessionsSuite",
    "ShellSuite",
    "SkillsSuite",
    "SubagentsSuite",
    "SubprocessSuite",
    "ToolsSuite",
    "assert_replays",
    "calls",
    "events",
    "lines",
]
