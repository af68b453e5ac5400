"""The tool `subagent`, with which the model hands a task to another agent. It offers those that are installed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from pydantic import Field

from seamline import Context, Finding, Grants, PluginConfig, SeamlineError, hookimpl
from seamline._util.events import EventType
from seamline.agent import Result, Turn
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.subagents import Options, Outcome
from seamline.tools import Call, ToolError

inject = ["tools", "subagents", "sessions", "agent"]

_ABOUT = (
    "Hand a task to another agent, and wait for its answer. It works in the same files. Say all that it needs to know, "
    "and what to report. Calls in one reply run side by side. The agents are:"
)


class Config(PluginConfig):
    agents: Annotated[list[str] | None, Grants()] = Field(
        None, description="Those that the model may use. By default, all."
    )


class SubagentTool:
    read_only = False
    concurrent = True

    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx, self.config = ctx, config
        self.settings = ctx.agent.carry(config, "agents")
        self.is_surveyed = False
        self._offer([])

    async def run(self, call: Call) -> ToolResult:
        match {name: value for name, value in call.input.items() if value is not None}:
            case {"agent": str(agent), "task": str(task), **rest} if rest.keys() <= {"resume"}:
                resume = rest.get("resume") or None
            case _:
                raise ToolError("Invalid arguments. Give agent and task as text, and perhaps resume.")
        if not self.is_surveyed:  # A client of the MCP server takes no turn.
            await self._survey(call.session)
        there = _among(self.offered, self.settings(call.session).agents)
        if agent not in there:
            raise ToolError(f'There is no agent "{agent}" here. There are: {", ".join(there) or "none"}.')
        ends = call.session.history.recall(EventType.SUBAGENT_END)
        earlier = [end["session_id"] for end in ends if end["agent"] == agent]
        if resume and resume not in earlier:  # Or it could read any session of the user's.
            raise ToolError(f"No earlier answer of {agent} had that session. Leave resume out to start a new one.")
        outcome = await self.ctx.subagents.run(call.session, agent, task, Options(resume=resume))
        return call.result(_report(outcome), is_error=outcome.status != "completed")

    @asynccontextmanager
    async def surveyed(self) -> AsyncIterator[None]:
        """Once, so that every request has the same tools."""
        async with self.ctx.sessions.open(cwd=self.ctx.cwd, stored=False) as session:
            with suppress(SeamlineError, OSError):  # An editor may start Seamline in a folder that no world can open.
                await self._survey(session)
        yield

    async def survey_if_needed(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        if not self.is_surveyed:
            await self._survey(turn.session)
        return await next(turn)

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        yield Finding("ok", f"it offers {', '.join(self.offered) or 'no agent'}")
        if self.config.agents:
            for name, obstacle in (await self._obstacles(session)).items():
                if obstacle:
                    yield Finding("problem", f"{name} is not offered", obstacle)

    def unknown_agents(self) -> str | None:
        routes = self.ctx.subagents.routes
        if unknown := [name for name in self.config.agents or () if name not in routes]:
            return f"agents has {', '.join(unknown)}, which no row provides. There are: {', '.join(routes)}."
        return None

    async def _survey(self, session: Session) -> None:
        self._offer(sorted(name for name, obstacle in (await self._obstacles(session)).items() if not obstacle))
        self.is_surveyed = True

    def _offer(self, agents: list[str]) -> None:
        self.offered = agents
        lines = (f"- {name}: {self.ctx.subagents.describe(name).description}" for name in agents)
        self.description = "\n".join([_ABOUT, *lines])
        self.parameters: dict[str, Any] = {
            "type": "object",
            "properties": {
                "agent": {"type": "string"} | ({"enum": agents} if agents else {}),
                "task": {"type": "string"},
                "resume": {"type": "string", "description": "The session of an earlier answer, to go on with it."},
            },
            "required": ["agent", "task"],
            "additionalProperties": False,
        }

    async def _obstacles(self, session: Session) -> dict[str, str | None]:
        return await self.ctx.subagents.obstacles(session, _among(self.ctx.subagents.routes, self.config.agents))


def _among(agents: Iterable[str], wanted: list[str] | None) -> list[str]:
    return [name for name in agents if wanted is None or name in wanted]


def _report(outcome: Outcome) -> str:
    notes = [
        outcome.error and f"It did not finish. {outcome.error}",
        outcome.caveat,
        *(f"The option {name} was not honoured: {reason}." for name, reason in outcome.ignored.items()),
        outcome.session_id and f"Its session: {outcome.session_id}",
    ]
    answer = outcome.answer or ("" if outcome.error else "It gave no answer.")
    return "\n\n".join(filter(None, [answer, "\n".join(f"[{note}]" for note in notes if note)]))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    tool = SubagentTool(ctx, config)
    ctx.tools.register(["subagent"], tool)
    ctx.lifespan(tool.surveyed)
    ctx.on("agent/turn", tool.survey_if_needed)
    ctx.doctor(tool.examine)
    ctx.warn_if(tool.unknown_agents)
