"""Kimi Code, over ACP. It asks before a command, and the approval policy answers."""

import posixpath
from contextlib import suppress

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json
from seamline.llm import Usage
from seamline.text import from_json

inject, Config = INJECT, CliConfig

_READ_RECORDS = r"""grep -hE '^\{"type":"(usage\.record|turn\.ended)"' \
    "${KIMI_CODE_HOME:-$HOME/.kimi-code}"/sessions/*/"$1"/agents/*/wire.jsonl"""
_APPROVAL_PREFIX = "Requesting approval to Running: "  # The command follows, truncated if it is long.
_COUNTS = "inputOther", "output", "inputCacheRead", "inputCacheCreation"


class Kimi(AcpCli):
    title = "Kimi Code"
    program = "kimi"
    install = "Install it: npm install -g @moonshot-ai/kimi-code."
    tested_with = "2.1.0"
    credentials = "KIMI_API_KEY", "KIMI_MODEL_API_KEY"
    honours = "model", "resume", "mcp_servers", "max_turns"
    levels = {"off": "off", "low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "max"}
    skills_folder = ".kimi-code/skills"
    reserved = "--login -y --yolo --auto --plan -S --session -c --continue -p --prompt --output-format"

    async def arguments(self) -> list[str]:
        return ["acp"]

    async def environment(self) -> dict[str, str]:
        return {"KIMI_LOOP_MAX_STEPS_PER_TURN": str(self.options.max_turns)} if self.options.max_turns else {}

    async def prompt(self) -> Json:
        """Read the usage and any failure from Kimi's own log, because Kimi reports neither over ACP."""
        await self.call("session/set_mode", sessionId=self.session_id, modeId="default")  # This mode asks.
        earlier = set(await self._read_records()) if self.options.resume else set()
        result = await super().prompt()
        await self.call("session/close", sessionId=self.session_id)  # This flushes the log.
        error = None
        for line in [line for line in await self._read_records() if line not in earlier]:
            match _parse_json(line):
                case {"type": "usage.record", "usage": dict(usage)}:
                    self.job.emit(Usage(*(usage.get(name, 0) for name in _COUNTS)))
                case {"agentId": "main", "reason": "failed", "error": dict(found)}:
                    error = found
        if error and error.get("code") == "loop.max_steps_exceeded":
            return {"stopReason": "max_turn_requests"}
        if error:
            raise self.failure(f"{self.job.agent} failed: error {error.get('message')}")
        return result

    def tool_call(self, call: Json) -> Json:
        """Recover the input from the call's text, because Kimi asks for approval before it sends `rawInput`."""
        match call:
            case {"title": "Bash", "content": [{"content": {"text": str(text)}}]} if text.startswith(_APPROVAL_PREFIX):
                # Kimi's own subagents do not announce their calls, and may reuse the id of another call.
                shown, known = text.removeprefix(_APPROVAL_PREFIX), str(call.get("rawInput", {}).get("command"))
                if not shown.endswith("…"):
                    return call | {"kind": "execute", "rawInput": call.get("rawInput", {}) | {"command": shown}}
                return call if known.startswith(shown[:-1]) else call | {"rawInput": {}}
            case {"content": [{"content": {"text": str(text)}}]} if "rawInput" not in call and text.endswith("}"):
                return call | {"rawInput": input} if (input := _parse_json(text)) else call
        return call

    async def _read_records(self) -> list[str]:
        return (await self.shell(_READ_RECORDS, str(self.session_id))).split("\n")

    async def _reads_skills_folder(self) -> bool:
        """In a repository, Kimi reads skills only at the top."""
        folder = self.cwd
        while not await self.ctx.fs.stat(self.job.session, posixpath.join(folder, ".git")):
            if folder == "/":
                return True
            folder = posixpath.dirname(folder)
        return folder == self.cwd


def _parse_json(text: str) -> object:
    with suppress(ValueError):
        return from_json(text)
    return None


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Kimi.register(ctx, config)
