"""Gemini CLI, over JSON lines. It cannot ask for approval, so it hides the tools that need approval from its model.

MCP servers, thinking and max_turns are unsupported, because Gemini reads them only from user and system settings.
"""

import posixpath
import re

from seamline import Context, hookimpl
from seamline._util import logger
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import TextDelta, Usage
from seamline.subagents import Started, ToolOutput

inject, Config = INJECT, CliConfig

_EXIT_UNTRUSTED = 55
_CODES = {41: "AUTH", 53: "MAX_STEPS", 401 % 256: "AUTH", 429 % 256: "RATE_LIMIT"}  # It may exit with an HTTP status.


class Gemini(JsonLinesCli):
    title = "Gemini CLI"
    program = "gemini"
    install = "Install it: npm install -g @google/gemini-cli."
    tested_with = "0.72.0"
    credentials = "GEMINI_API_KEY", "GOOGLE_API_KEY"
    honours = {"system"}
    flags = {"model": "--model", "resume": "--resume"}
    skills_folder = ".gemini/skills"
    reserved = """-o --output-format -p --prompt -i --prompt-interactive --acp --experimental-acp -r --session-id
        --session-file --list-sessions --delete-session -w --worktree -y --yolo --approval-mode"""
    allowing = "add a flag such as --allowed-tools=write_file,replace to its extra_args"

    _error: str | None = None

    async def arguments(self) -> list[str]:
        arguments = ["--output-format=stream-json"]
        if self.options.skills and not (self.config.bypass_permissions or self._has_rules):
            self.job.ignore("skills", "it needs the bypass, or --allowed-tools=activate_skill, to load one")
        if self.options.system:  # GEMINI_SYSTEM_MD would replace Gemini's own prompt.
            path = await self.file("instructions/GEMINI.md", self.options.system)
            arguments.append(f"--include-directories={posixpath.dirname(path)}")
        if self.config.bypass_permissions:
            arguments.append("--approval-mode=yolo")
        return arguments

    async def environment(self) -> dict[str, str]:
        return {"NO_COLOR": "1"} | ({"GEMINI_CLI_TRUST_WORKSPACE": "true"} if self.config.bypass_permissions else {})

    async def begin(self, program: Program) -> None:
        task = self.job.task
        await program.write(f" {task}" if task.startswith("/") else task)  # "/" would start a Gemini command.
        await program.close_stdin()

    async def read(self, message: Json, program: Program) -> None:
        match message:
            case {"type": "init"}:
                self.job.emit(Started(message["session_id"], message.get("model")))
            case {"type": "message", "role": "assistant", "content": text}:
                self.job.emit(TextDelta(text))
            case {"type": "tool_use", "tool_id": id, "tool_name": name}:
                self.use(id, name, message.get("parameters") or {})
            case {"type": "tool_result", "tool_id": id, "error": {"type": kind, "message": text}}:
                if kind == "policy_violation" or (kind == "tool_not_registered" and not self.config.bypass_permissions):
                    self.refuse(id, text)
                else:
                    self.job.emit(ToolOutput(id, text, is_error=True))
            case {"type": "tool_result", "tool_id": id, "status": status}:
                self.job.emit(ToolOutput(id, message.get("output") or "", status != "success"))
            case {"type": "error", "message": text} if message.get("severity") == "error" or "Loop detected" in text:
                self._error = text  # Gemini stops here, but may still report success.
            case {"type": "result", "status": status}:
                self._emit_usage(message.get("stats") or {})
                self._error = (message.get("error") or {}).get("message") or self._error
                if status == "success":
                    self.succeed()

    async def conclude(self, status: int | None, program: Program) -> None:
        if status == _EXIT_UNTRUSTED:
            self.fail(
                f"it does not trust {self.cwd}, whose own settings could run commands. Run gemini there once and trust "
                f"the folder, or add --skip-trust to its extra_args, or set {self.job.agent}.bypass_permissions.",
                "DENIED",
            )
        elif self._error or status in _CODES:
            self.fail(self._error or await program.ending(), _CODES.get(status or 0))
        elif status == 0 and not (self.config.bypass_permissions or self.job.refused or self._has_rules):
            # The model never tries a hidden tool, so there is no refusal to report.
            notice = "%s had no tool that needs approval, as commands and edits do by default. %s"
            logger.warning(notice, self.job.agent, self.remedy)

    async def models(self) -> list[str]:
        return re.findall(r"(?m)^(\S+) \(", await self.output_of("--list-models"))

    @property
    def _has_rules(self) -> bool:
        return any(word.startswith(("--allowed-tools", "--policy")) for word in self.options.extra_args)

    def _emit_usage(self, stats: Json) -> None:
        if not (input := stats.get("input_tokens")):
            return
        if models := stats.get("models"):  # With "auto", a small model picks the main model, which gets more input.
            self.job.emit(Started(model=max(models, key=lambda name: models[name]["input_tokens"])))
        output = max(stats["output_tokens"], stats["total_tokens"] - input)  # Only the total includes thoughts.
        self.job.emit(Usage(input - stats["cached"], output, stats["cached"]))


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Gemini.register(ctx, config)
