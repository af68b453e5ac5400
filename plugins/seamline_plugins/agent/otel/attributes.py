"""What spans say by default, in the names of the GenAI conventions v0.1.0. None of it may quote a conversation."""

from typing import Any, cast

from seamline.agent import Result
from seamline.llm import Finish, Request, Usage
from seamline.sessions import Session
from seamline.subagents import Job
from seamline.tools import Call

Attributes = dict[str, Any]  # Those that are None are left out.

# The shipped routes that the conventions know by another name. Any other route is its own provider.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "kimi": "moonshot_ai",
    "openai-chat": "openai",
    "vertex": "gcp.vertex_ai",
}


def agent_of(session: Session) -> str:
    return session.agent or "seamline"


def of_turn(session: Session) -> Attributes:
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent_of(session), **of_session(session)}


def of_session(session: Session) -> Attributes:
    return {"gen_ai.conversation.id": session.id}


def of_result(result: Result, number: int) -> Attributes:
    """Not under `gen_ai.usage`, so that adding that up over a trace counts each token once."""
    return {
        "seamline.turn.number": number,
        "seamline.turn.input_tokens": _all_input(result.usage),
        "seamline.turn.output_tokens": result.usage.output,
        "seamline.turn.cost": result.usage.cost,
    }


def of_request(request: Request) -> Attributes:
    # A session that takes no turns, as those of the Messages API, is lent to one client after another.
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
    if not usage.total:  # The server did not say.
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
        "gen_ai.agent.name": agent_of(call.session),
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }


def of_job(job: Job) -> Attributes:
    return {"seamline.subagent": job.agent}


def _all_input(usage: Usage) -> int:
    """The conventions count cached tokens as input, and Seamline does not."""
    return usage.input + usage.cache_read + usage.cache_write
