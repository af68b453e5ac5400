"""OpenClaw, which prints one JSON document at the end. By default, it runs commands without asking."""

import posixpath
import re
import uuid
from collections.abc import Mapping, Sequence

from pydantic import Field

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, Cli, CliConfig, Json
from seamline.llm import TextDelta, Usage
from seamline.subagents import Started
from seamline.text import from_json

inject = INJECT

_COUNTS = "input", "output", "cacheRead", "cacheWrite"
_STATE_IS_LOCKED = re.compile("(?i)gateway (is|already) running|state (ownership|writer is active|directory is locked)")


class Config(CliConfig):
    idle_timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Unsupported: it does not stream.")


class OpenClaw(Cli):
    title = "OpenClaw"
    program = "openclaw"
    install = "Install it: npm install -g openclaw."
    tested_with = "2026.9.6"
    credentials = "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"
    streams = checks = False
    honours = "resume", "mcp_servers", "skills"
    flags = {"model": "--model", "thinking": "--thinking"}
    levels = {level: level for level in ("off", "minimal", "low", "medium", "high", "xhigh", "max")}
    reserved = "-m --message --message-file --session-id --session-key -t --to --deliver --timeout"

    async def drive(self) -> str:
        if resume := self.options.resume:  # OpenClaw would open a new session for an unknown id.
            sessions = from_json(await self.output_of("sessions", "--all-agents", "--limit=all", "--json"))["sessions"]
            if not any(session.get("sessionId") == resume for session in sessions):
                raise self.failure(f"{self.job.agent} has no session {resume}. Leave resume out to start a new one.")
        env = await self._environment()
        task = ["--json", "--timeout=0", f"--message-file={await self.file('task.md', self.job.task)}"]
        task += self.option_flags()
        reply = await self._run_json(["agent", "--local", f"--session-id={resume or uuid.uuid4()}", *task], env)
        if "meta" not in reply and _STATE_IS_LOCKED.search(_error_of(reply)):  # Only one process can store sessions.
            if resume:
                raise self.failure(f"{self.job.agent} cannot resume beside its gateway or another task. Stop that one.")
            reply = await self._run_json(["agent", "exec", f"--cwd={self.cwd}", *task], env) | {"sessionId": None}
        meta = reply.get("meta", {}).get("agentMeta") or reply
        self.job.emit(Started(meta.get("sessionId"), meta.get("model") and f"{meta['provider']}/{meta['model']}"))
        if usage := meta.get("usage"):
            uncached, output, read, written = (usage.get(name, 0) for name in _COUNTS)
            cost = meta.get("costUsd") or usage.get("cost", {}).get("total")  # 0 means that the price is unknown.
            self.job.emit(Usage(uncached, output, read, written, cost or None))
        if error := _error_of(reply):
            raise self.failure(f"{self.job.agent} failed: {error}")
        payloads = [each for each in reply["payloads"] if not (each.get("isReasoning") or each.get("isCommentary"))]
        self.job.emit(TextDelta("\n\n".join(each["text"] for each in payloads if each.get("text"))))
        return self.job.answer

    async def models(self) -> list[str]:
        return [model["key"] for model in from_json(await self.output_of("models", "list", "--json"))["models"]]

    async def _run_json(self, arguments: Sequence[str], env: Mapping[str, str], may_fail: bool = False) -> Json:
        async with self.started(arguments, env) as program:
            await program.close_stdin()
            document = re.search(r"(?ms)^\{.*\}", await program.output())  # A plugin may print around it.
            reply: Json = from_json(document[0]) if document else {}
            if not may_fail and (not document or (await program.status() and not _error_of(reply))):
                raise self.failure(await program.ending())
        return reply

    async def _environment(self) -> dict[str, str]:
        """Point OpenClaw at a settings file that includes the user's file, and adds the folder, servers and skills."""
        config_file = (await self.output_of("config", "file")).strip().rpartition("\n")[2]
        path = (await self.ctx.fs.resolve(self.job.session, config_file)).path
        settings: Json = {"$include": path} if await self.ctx.fs.stat(self.job.session, path) else {}
        settings["agents"] = {"defaults": {"cwd": self.cwd, "skipBootstrap": True}}
        agents = await self._run_json(["config", "get", "agents.entries", "--json"], {}, may_fail=True)
        if moved := {id: {"cwd": self.cwd} for id, each in agents.items() if isinstance(each, dict) and "cwd" in each}:
            settings["agents"]["entries"] = moved
        servers = {
            name: server.model_dump(exclude_defaults=True) | ({"transport": "streamable-http"} if server.url else {})
            for name, server in self.options.mcp_servers.items()
        }
        settings["mcp"] = {"servers": servers}
        if skills := await self.skills():
            settings["skills"] = {"load": {"extraDirs": [skills]}}
        roots = f"{posixpath.dirname(path)}:{await self.variable('OPENCLAW_INCLUDE_ROOTS')}".rstrip(":")
        env = {"OPENCLAW_CONFIG_PATH": await self.file("openclaw.json", settings), "OPENCLAW_INCLUDE_ROOTS": roots}
        if not (await self.variable("OPENCLAW_STATE_DIR") or await self.variable("OPENCLAW_CONFIG_PATH")):
            env["OPENCLAW_STATE_DIR"] = posixpath.dirname(config_file)  # OpenClaw finds its plugins here.
        return env


def _error_of(reply: Json) -> str:
    meta = reply.get("meta", {})
    payload_errors = [each.get("text") for each in reply.get("payloads", ()) if each.get("isError")]
    message = (reply.get("error") or meta.get("error") or {}).get("message")
    was_cut_short = meta.get("aborted") or meta.get("stopReason") in ("error", "timeout") or reply.get("ok") is False
    unexplained = "it stopped before it was done." if was_cut_short else ""
    return message or next(filter(None, payload_errors), unexplained)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    OpenClaw.register(ctx, config)
