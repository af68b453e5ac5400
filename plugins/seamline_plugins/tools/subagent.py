"""The subagent tool, with which the model hands a task to another agent. It offers the agents that are installed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from pydantic import Field

from seamline import Context, Finding, Grants, PluginConfig, Power, SeamlineError, hookimpl
from seamline._util import event_types
from seamline.agent import Result, Turn
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.subagents import Options, Outcome
from seamline.tools import Call, ToolError

inject = ["tools", "subagents", "sessions", "agent"]

_DESCRIPTION = (
    "Hand a task to another agent, and wait for its answer. It works in the same files. Say all that it needs to know, "
    "and what to report. Calls in one reply run side by side. The agents are:"
)


class Config(PluginConfig):
    agents: Annotated[list[str] | None, Grants()] = Field(None, description="The agents to offer. By default, all.")


class SubagentTool:
    read_only = False
    concurrent = True

    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx, self.config = ctx, config
        self.settings = ctx.agent.carry(config, "agents")
        self.has_discovered = False
        self._offer([])

    async def run(self, call: Call) -> ToolResult:
        match {name: value for name, value in call.input.items() if value is not None}:
            case {"agent": str(agent), "task": str(task), **rest} if rest.keys() <= {"resume"}:
                resume = rest.get("resume") or None
            case _:
                raise ToolError("Invalid arguments. Give agent and task as text, and perhaps resume.")
        if not self.has_discovered:  # A call from an MCP client is not part of a turn.
            await self._discover(call.session)
        available = _filter_agents(self.offered, self.settings(call.session).agents)
        if agent not in available:
            raise ToolError(f'There is no agent "{agent}" here. There are: {", ".join(available) or "none"}.')
        ends = call.session.history.recall(event_types.SUBAGENT_END)
        earlier = [end["session_id"] for end in ends if end["agent"] == agent]
        if resume and resume not in earlier:  # Otherwise the model could read any of the user's sessions.
            raise ToolError(f"No earlier answer of {agent} had that session. Leave resume out to start a new one.")
        outcome = await self.ctx.subagents.run(call.session, agent, task, Options(resume=resume))
        return call.result(_format_outcome(outcome), is_error=outcome.status != "completed")

    @asynccontextmanager
    async def discover_at_start(self) -> AsyncIterator[None]:
        """Find the installed agents once, so that every request has the same tools."""
        async with self.ctx.sessions.open(cwd=self.ctx.cwd, stored=False) as session:
            with suppress(SeamlineError, OSError):  # An editor may start Seamline in a folder that no world can open.
                await self._discover(session)
        yield

    async def discover_if_needed(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        if not self.has_discovered:
            await self._discover(turn.session)
        return await next(turn)

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        yield Finding("ok", f"it offers {', '.join(self.offered) or 'no agent'}")
        if self.config.agents:
            for name, obstacle in (await self._obstacles(session)).items():
                if obstacle:
                    yield Finding("problem", f"{name} is not offered", obstacle)

    def powers(self) -> Iterator[Power]:
        subagents, wanted = self.ctx.subagents, self.config.agents
        for name in filter(subagents._may_run, _filter_agents(subagents.routes, wanted)):
            power = Power("tool", f"subagent__{name}", tools=["subagent"])
            power = power._replace(setting=("agents", wanted.index(name))) if wanted else power
            yield power._replace(gate="asks") if subagents.describe(name).concern else power

    def check_agent_names(self) -> str | None:
        routes = self.ctx.subagents.routes
        if unknown := [name for name in self.config.agents or () if name not in routes]:
            return f"agents has {', '.join(unknown)}, which no row provides. There are: {', '.join(routes)}."
        return None

    async def _discover(self, session: Session) -> None:
        self._offer(sorted(name for name, obstacle in (await self._obstacles(session)).items() if not obstacle))
        self.has_discovered = True

    def _offer(self, agents: list[str]) -> None:
        self.offered = agents
        lines = (f"- {name}: {self.ctx.subagents.describe(name).description}" for name in agents)
        self.description = "\n".join([_DESCRIPTION, *lines])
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
        agents = _filter_agents(self.ctx.subagents.routes, self.config.agents)
        return await self.ctx.subagents.obstacles(session, agents)


def _filter_agents(agents: Iterable[str], wanted: list[str] | None) -> list[str]:
    return [name for name in agents if wanted is None or name in wanted]


def _format_outcome(outcome: Outcome) -> str:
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
    ctx.lifespan(tool.discover_at_start)
    ctx.on("agent/turn", tool.discover_if_needed)
    ctx.doctor(tool.doctor)
    ctx.warn_if(tool.check_agent_names)
    ctx.declare_powers(tool.powers)
