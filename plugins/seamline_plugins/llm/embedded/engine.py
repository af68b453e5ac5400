"""Runs mistral.rs. All of its calls block."""

import json
import os
import re
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from seamline import SeamlineError
from seamline._util import logger
from seamline.llm import Chunk, Finish, LlmError, Message, ReasoningDelta, Request, ToolCallDelta, Usage
from seamline.text import well_formed
from seamline_plugins._shared.think_tags import ThinkSplitter
from seamline_plugins.llm.embedded.download import model_folder

CALL_MARKER = "<tool_call>"
# With free white space, a small model may write blank lines until it reaches its output limit.
_JSON_LAYOUT = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}

_submit_lock = threading.Lock()


def load(model: str, quantization: str, chat_template: str | None) -> Any:
    folder = model_folder(model)
    os.environ.setdefault("RUST_LOG", "error")
    from mistralrs import Runner, Which

    template = chat_template and os.path.expanduser(chat_template)
    if not template and "smollm2" in model.lower():  # SmolLM2's own template omits the tools.
        template = str(Path(__file__).with_name("smollm2.jinja"))
    logger.info("Loading %s.", model)
    try:
        return Runner(
            which=Which.Plain(model_id=folder),  # type: ignore[arg-type]
            token_source="none",
            jinja_explicit=template,
            in_situ_quant=None if quantization == "none" else quantization,
        )
    except BaseException as error:  # A panic in Rust is not an Exception.
        message = f"mistral.rs cannot load {model}: {error}. Check the embedded row."
        raise SeamlineError("MODEL_LOAD", message) from error


def generate(runner: Any, request: Request, max_tokens: int) -> Generator[Chunk, None, None]:
    try:
        with _submit_lock:  # A runner accepts one request at a time, but generates the replies concurrently.
            responses = runner.send_chat_completion_request(_chat_request(request, max_tokens))
        yield from _chunks(responses)
    except ValueError as error:
        too_long = re.search(r"(longer|length is greater) than|too long|exceeds.*(length|context)", str(error))
        raise LlmError("CONTEXT_OVERFLOW" if too_long else "BAD_REQUEST", f"mistral.rs says: {error}") from error


def _chat_request(request: Request, max_tokens: int) -> Any:
    from mistralrs import ChatCompletionRequest, ToolChoice

    system = [{"role": "system", "content": well_formed(request.system)}] if request.system else []
    schemas = [json.dumps({"type": "function", "function": vars(tool)}) for tool in request.tools]
    # A grammar would rule out the calls. So with tools, the structured-output row alone checks the answer.
    grammar = None if schemas else request.schema or ({"type": "object"} if request.json_mode else None)
    return ChatCompletionRequest(
        grammar=json.dumps(grammar | _JSON_LAYOUT) if grammar else None,
        grammar_type="json_schema" if grammar else None,
        enable_thinking=False if grammar else None,  # A grammar leaves no room for thinking.
        model="default",
        messages=[*system, *map(_message, request.messages)],
        tool_schemas=schemas or None,
        tool_choice=ToolChoice.Auto if schemas else None,
        temperature=request.temperature or 0,
        top_p=request.top_p,
        stop_seqs=list(request.stop) if request.stop else None,
        max_tokens=request.max_tokens or max_tokens,
        stream=True,
    )


def _message(message: Message) -> dict[str, str]:
    """Convert a message. Tool calls are sent back as text, in the form in which the model writes them."""
    calls = [json.dumps({"name": call.name, "arguments": call.input or {}}) for call in message.tool_calls]
    text = message.text + "\n".join(f"{CALL_MARKER}\n{call}\n</tool_call>" for call in calls)
    return {"role": message.role, "content": well_formed(text)}


def _chunks(responses: Iterator[Any]) -> Iterator[Chunk]:
    """Yield the chunks of a reply. mistral.rs leaks a call's marker as text, so a possible marker is held back."""
    held, splitter = "", ThinkSplitter()
    for response in responses:
        choice = response.choices[0]
        yield ReasoningDelta(choice.delta.reasoning_content or "")
        held += choice.delta.content or ""
        start = next(at for at in range(len(held) + 1) if CALL_MARKER.startswith(held[at : at + len(CALL_MARKER)]))
        yield from splitter.feed(held[:start])
        held = held[start:]
        for call in choice.delta.tool_calls or ():
            held = ""
            yield from splitter.end()
            yield ToolCallDelta("", call.function.name, call.function.arguments)
        if choice.finish_reason:
            yield from splitter.feed(held) + splitter.end()
            if response.usage:
                yield Usage(response.usage.prompt_tokens, response.usage.completion_tokens, cost=0)
            if choice.finish_reason == "error":
                raise LlmError("SERVER", "mistral.rs failed while generating.")
            yield Finish("length" if choice.finish_reason == "length" else "stop")
            return
