"""Builds the body of a Gemini request."""

from collections.abc import Iterator
from functools import partial

from seamline._util import Json
from seamline.llm import Audio, Block, Image, Request, Text, ToolCall, ToolSpec
from seamline.wire import CallIds, Round, Target, parts, translated, without_none

_UNSIGNED = "skip_thought_signature_validator"  # Google's signature for a call that another model made.


def request_body(request: Request, target: Target) -> Json:
    may_search = request.web_search is not None
    contents = translated(request, CallIds(), partial(_contents, may_search), key=(__name__, may_search))
    body: Json = {"contents": contents}
    if request.system.strip():
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if request.tools:
        body["tools"] = [{"functionDeclarations": list(map(_tool, request.tools))}]
    if request.web_search:
        raise target.unsupported(f"a web search with {' and '.join(request.web_search)}. Leave that out of the row")
    if may_search:
        body["tools"] = [*body.get("tools", ()), {"googleSearch": {}}]
        body |= {"toolConfig": {"includeServerSideToolInvocations": True}} if request.tools else {}  # Required then.
    settings = {
        "temperature": request.temperature,
        "topP": request.top_p,
        "stopSequences": request.options.get("stop"),
        "maxOutputTokens": request.max_tokens and target.output_limit(request.max_tokens, request),
        "responseMimeType": "application/json" if request.json_mode or request.schema is not None else None,
        "responseJsonSchema": request.schema,
        "thinkingConfig": _thinking(request, target),
    }
    if config := without_none(settings):
        body["generationConfig"] = config
    return body


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _thinking(request: Request, target: Target) -> Json | None:
    match target.thinking(request):
        case False:
            return {"thinkingBudget": 0}
        case str(level):
            return {"thinkingLevel": level.upper(), "includeThoughts": True}
        case int(budget):
            return {"thinkingBudget": -1 if budget is True else budget, "includeThoughts": True}
    return None


def _contents(may_search: bool, round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield {"role": "user", "parts": list(map(_part, round.message.content))}
        return
    reply = parts(round.message._with_sources_as_text())
    content = [_part_with_extra(block, extra) if block else extra for block, extra in reply]
    if not may_search:
        content = [part for part in content if "toolCall" not in part and "toolResponse" not in part]
    calls = [part for part in content if "functionCall" in part]
    if calls:
        calls[0].setdefault("thoughtSignature", _UNSIGNED)
    yield {"role": "model", "parts": content}
    responses = []
    for part, result in zip(calls, round.results, strict=True):
        identity = {key: value for key, value in part["functionCall"].items() if key != "args"}
        response = {"error" if result.is_error else "output": result.text or "[See the image.]"}
        responses.append({"functionResponse": identity | {"response": response}})
    if responses:
        yield {"role": "user", "parts": responses}
    if round.images:  # Only some models accept images inside a function response.
        yield {"role": "user", "parts": [{"text": "The images from the results above:"}, *map(_part, round.images)]}


def _part_with_extra(block: Text | ToolCall, extra: Json) -> Json:
    signature = {"thoughtSignature": extra["signature"]} if "signature" in extra else {}
    if isinstance(block, Text):
        return _part(block) | signature
    own_id = {"id": extra["id"]} if "id" in extra else {}
    return {"functionCall": own_id | {"name": block.name, "args": block.input}} | signature


def _part(block: Block) -> Json:
    if isinstance(block, Image | Audio):
        return {"inlineData": {"mimeType": block.media_type, "data": block.data}}
    return {"text": block.as_json()["text"]}
