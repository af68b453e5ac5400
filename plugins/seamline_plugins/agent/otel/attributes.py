"""The default attributes of spans, named as in the GenAI conventions v0.1.0. They must not include content."""

from typing import Any, cast

from seamline.agent import Result
from seamline.llm import Finish, Request, Usage
from seamline.sessions import Session
from seamline.subagents import Job
from seamline.tools import Call

Attributes = dict[str, Any]  # An attribute whose value is None is omitted.

# The shipped routes that have another name in the conventions. For any other route, the provider is the route.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "kimi": "moonshot_ai",
    "openai-chat": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


def agent_name(session: Session) -> str:
    return session.agent or "seamline"


def of_turn(session: Session) -> Attributes:
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent_name(session), **of_session(session)}


def of_session(session: Session) -> Attributes:
    return {"gen_ai.conversation.id": session.id}


def of_result(result: Result, number: int) -> Attributes:
    """Return the turn's totals. They are not under `gen_ai.usage`, so that a sum over a trace counts a token once."""
    return {
        "seamline.turn.number": number,
        "seamline.turn.input_tokens": _all_input(result.usage),
        "seamline.turn.output_tokens": result.usage.output,
        "seamline.turn.cost": result.usage.cost,
    }


def of_request(request: Request) -> Attributes:
    # A session without turns, as in the Messages API, serves one client after another, so its id is omitted.
    session = cast(Session | None, request.session)
    conversation = of_session(session) if session and session.history.turn else {}
    return conversation | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(request.route, request.route),
        "gen_ai.request.model": request.model,
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.top_p": request.top_p,
        "gen_ai.request.reasoning.level": request.thinking,
        "gen_ai.output.type": "json" if request.json_mode or request.schema is not None else None,
        "seamline.route": request.route,
        "seamline.aside": not request.is_step,
    }


def of_reply(finish: Finish | None, usage: Usage, first_chunk: float | None) -> Attributes:
    reason = finish.reason.replace("tool-calls", "tool_call") if finish else "error"
    ending = {"gen_ai.response.finish_reasons": [reason], "gen_ai.response.time_to_first_chunk": first_chunk}
    if not usage.total:  # The server reported no usage.
        return ending
    return ending | {
        "gen_ai.usage.input_tokens": _all_input(usage),
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write or None,
        "seamline.cost": usage.cost,
    }


def of_call(call: Call) -> Attributes:
    return of_session(call.session) | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.agent.name": agent_name(call.session),
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }


def of_job(job: Job) -> Attributes:
    return {"seamline.subagent": job.agent}


def _all_input(usage: Usage) -> int:
    """Return the input tokens including cached tokens, as the conventions count them."""
    return usage.input + usage.cache_read + usage.cache_write
