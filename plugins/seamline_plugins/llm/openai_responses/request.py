"""Builds the body of a Responses request."""

from collections.abc import Iterator, Sequence

from seamline._util import Json
from seamline.llm import Block, Image, Request, Text, ToolCall, ToolSpec
from seamline.wire import CallIds, Round, Target, closed_schema, is_strict, parts, translated

_MIN_OUTPUT_TOKENS = 16
_JSON_INSTRUCTION = {"role": "developer", "content": "Answer with a JSON object."}  # The input must say "JSON".


def request_body(request: Request, target: Target) -> Json:
    items = translated(request, CallIds(), _items, key=__name__)
    if request.json_mode:
        items.insert(0, _JSON_INSTRUCTION)
    body: Json = {"model": target.id, "input": items, "stream": True, "store": False}
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
        body |= {} if request.parallel_tools else {"parallel_tool_calls": False}
    if (search := request.web_search) is not None:
        filters = {"filters": {"allowed_domains": search["domains"]}} if "domains" in search else {}
        body["tools"] = [*body.get("tools", ()), {"type": "web_search"} | filters]
        body |= {"max_tool_calls": search["max_uses"]} if "max_uses" in search else {}  # Counts only built-in tools.
    body |= {name: value for name, value in request.options.items() if name in ("temperature", "top_p")}
    if request.max_tokens:
        if request.max_tokens < _MIN_OUTPUT_TOKENS:
            raise target.unsupported(f"a max_tokens below {_MIN_OUTPUT_TOKENS}")
        body["max_output_tokens"] = target.output_limit(request.max_tokens, request)
    if request.schema is not None:
        schema = closed_schema(request.schema)
        format = {"type": "json_schema", "name": "answer", "schema": schema, "strict": is_strict(schema)}
        body["text"] = {"format": format}
    elif request.json_mode and search is None:  # OpenAI refuses this format beside a search.
        body["text"] = {"format": {"type": "json_object"}}
    if target.model.levels or request.thinking:  # A model that does not reason refuses this.
        body["include"] = ["reasoning.encrypted_content"]
    if request.thinking:
        body["reasoning"] = _reasoning(request, target)
    if request.session and request.cache != "off" and "cache" not in target.compat.lacks:
        body["prompt_cache_key"] = request.session.id
    if request.cache == "long":
        body["prompt_cache_retention"] = "24h"
    return body


def _tool(tool: ToolSpec) -> Json:
    """Describe a tool with `strict` off. It is on by default, and would make every optional parameter required."""
    return {"type": "function", **vars(tool), "strict": False}


def _reasoning(request: Request, target: Target) -> Json:
    match target.thinking(request):
        case False:
            return {"effort": "none"}
        case True:
            return {"effort": "medium", "summary": "auto"}
        case str(effort):
            return {"effort": effort, "summary": "auto"}
    raise target.unsupported("a thinking budget, but only an effort. Change its thinking in the catalog")


def _items(round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield {"type": "message", "role": "user", "content": _content(round.message.content)}
        return
    follows_reasoning = False
    for block, extra in parts(round.message._with_sources_as_text()):
        # An item must have its id if its reasoning comes before it, and must not have the id otherwise.
        kept = {key: value for key, value in extra.items() if key != "id" or follows_reasoning}
        if isinstance(block, ToolCall):
            call = {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.arguments}
            yield call | kept
        elif block:
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            fields = {"content": content, "status": "completed"} if "id" in kept else {"content": block.text}
            yield {"type": "message", "role": "assistant"} | fields | kept
        else:
            follows_reasoning |= extra["type"] == "reasoning"
            yield extra
    for result in round.results:
        yield {"type": "function_call_output", "call_id": result.id, "output": _content(result.content)}


def _content(blocks: Sequence[Block]) -> str | list[Json]:
    """Return the content, as plain text if possible, since most servers accept that form."""
    return blocks[0].text if len(blocks) == 1 and isinstance(blocks[0], Text) else list(map(_input, blocks))


def _input(block: Block) -> Json:
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": f"data:{block.media_type};base64,{block.data}", "detail": "auto"}
    return block.as_json() | {"type": "input_text"}
