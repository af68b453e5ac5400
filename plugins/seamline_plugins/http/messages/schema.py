"""The schema of a request's body. A field that is not declared here is ignored, and a response header names it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from seamline._util import Json
from seamline.llm import Thinking
from seamline.schemas import flaw
from seamline.text import one_line
from seamline.wire import object_schema


def _unsupported(message: str) -> PydanticCustomError:
    return PydanticCustomError("unsupported", "{message}", {"message": message})


def _only(*types: str, fix: str) -> BeforeValidator:
    """Make a validator that refuses an object of any other `type`, and advises `fix`."""

    def check(value: object) -> object:
        if isinstance(value, dict) and isinstance(type := value.get("type"), str) and type not in types:
            raise _unsupported(f'the type "{one_line(ascii(type)[1:-1], 60)}" is not supported here. {fix}')
        return value

    return BeforeValidator(check)


def _forbidden(reason: str) -> AfterValidator:
    """Make a validator that refuses a field, because ignoring the field would change the request's meaning."""

    def check(value: object) -> None:
        if value:
            raise _unsupported(reason)

    return AfterValidator(check)


def _as_blocks(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


def _check_tool_schema(schema: Json) -> Json:
    try:
        object_schema(schema)
    except (TypeError, AttributeError):
        raise _unsupported('this is not a JSON Schema. Use {"type": "object", "properties": {...}}') from None
    return schema


def _check_answer_schema(schema: Json) -> Json:
    if problem := flaw({key: value for key, value in schema.items() if key != "$schema"}):
        raise _unsupported(f"this is not a JSON Schema: {ascii(problem)[1:-1]}")
    return schema


_STRING_AS_BLOCKS = BeforeValidator(_as_blocks)
_BY_TYPE = Field(discriminator="type")


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)

    def walk(self, path: str = "") -> Iterator[tuple[str, "Part"]]:
        """Yield this part and every part inside it. Each comes with the prefix of its field names, such as `tools.`."""
        yield path, self
        for name, value in vars(self).items():
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, Part):
                    yield from inner.walk(f"{path}{name}.")


class CacheControl(Part):
    type: str = "ephemeral"
    ttl: str | None = None


class Cacheable(Part):
    cache_control: CacheControl | None = None


class TextBlock(Cacheable):
    type: Literal["text"]
    text: str


class ImageSource(Part):
    type: Literal["base64"]
    media_type: Literal["image/jpeg", "image/png", "image/gif", "image/webp"]
    data: str


class ImageBlock(Cacheable):
    type: Literal["image"]
    source: Annotated[ImageSource, _only("base64", fix="This server fetches nothing, so send the image as base64")]


class DocumentSource(Part):
    type: Literal["text"]
    media_type: str = "text/plain"
    data: str


class DocumentBlock(Cacheable):
    type: Literal["document"]
    source: Annotated[DocumentSource, _only("text", fix="Send the document's text, or its pages as images")]
    title: str | None = None
    context: str | None = None


class ToolReference(Cacheable):
    type: Literal["tool_reference"]
    tool_name: str


_ResultContent = Annotated[
    TextBlock | ImageBlock | DocumentBlock | ToolReference,
    _BY_TYPE,
    _only("text", "image", "document", "tool_reference", fix="Send it as text or as an image"),
]


class ToolResultBlock(Cacheable):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[list[_ResultContent], _STRING_AS_BLOCKS] = []
    is_error: bool | None = None
    status: Literal["completed", "failed"] | None = None


class ToolUseBlock(Cacheable):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


class ThinkingBlock(Part):
    type: Literal["thinking"]
    thinking: str
    signature: str | None = None


class RedactedBlock(Part):
    type: Literal["redacted_thinking"]
    data: str


class Tool(Cacheable):
    type: Literal["custom"] | None = None
    name: str = Field(min_length=1)
    description: str | None = None
    input_schema: Annotated[Json, AfterValidator(_check_tool_schema)]
    defer_loading: bool | None = None


class NamedTool(Part):
    type: Literal["tool_reference"]
    name: str


class ToolChange(Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: Annotated[NamedTool, _only("tool_reference", fix="Define the tool in tools, and refer to it by its name")]


class Effort(Part):
    effort: Thinking | None = None


UserBlock = Annotated[
    TextBlock | ImageBlock | DocumentBlock | ToolResultBlock,
    _BY_TYPE,
    _only("text", "image", "document", "tool_result", fix="Send it as text or as an image"),
]
AssistantBlock = Annotated[
    TextBlock | ToolUseBlock | ThinkingBlock | RedactedBlock,
    _BY_TYPE,
    _only("text", "tool_use", "thinking", "redacted_thinking", fix="Send it as text, or leave it out"),
]


class UserMessage(Part):
    role: Literal["user"]
    content: Annotated[list[UserBlock], _STRING_AS_BLOCKS]


class AssistantMessage(Part):
    role: Literal["assistant"]
    content: Annotated[list[AssistantBlock], _STRING_AS_BLOCKS]


class SystemMessage(Part):
    role: Literal["system"]
    content: Annotated[list[Annotated[TextBlock | ToolChange, _BY_TYPE]], _STRING_AS_BLOCKS] = []
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: Effort | None = None


class ToolChoice(Part):
    type: Literal["auto", "none"]
    disable_parallel_tool_use: bool | None = None


class ThinkingConfig(Part):
    type: str
    budget_tokens: int | None = None
    display: str | None = None


class Format(Part):
    type: Literal["json_schema"]
    json_schema: Annotated[Json, AfterValidator(_check_answer_schema)] = Field(alias="schema")


class OutputConfig(Effort):
    format: Format | None = None


AnyMessage = Annotated[UserMessage | AssistantMessage | SystemMessage, Field(discriminator="role")]
_CustomTool = Annotated[Tool, _only("custom", fix="Only Anthropic has that tool. Send a tool with an input_schema")]
_UnforcedToolChoice = Annotated[
    ToolChoice, _only("auto", "none", fix='Use "auto", or output_config.format to get JSON')
]


class PromptBody(Cacheable):
    """The body of `/v1/messages/count_tokens`."""

    model: str = Field(max_length=1000)
    messages: list[AnyMessage] = Field(min_length=1)
    system: Annotated[list[TextBlock], _STRING_AS_BLOCKS] = []
    tools: list[_CustomTool] | None = None
    tool_choice: _UnforcedToolChoice | None = None
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig | None = None

    compaction: Annotated[Any, _forbidden("this server does not compact. Ask for a summary in a message")] = None
    container: Annotated[Any, _forbidden("this server runs no code. Leave it out")] = None
    inference_geo: Annotated[Any, _forbidden("only a route decides where a model runs. Leave it out")] = None
    mcp_servers: Annotated[Any, _forbidden("this server calls no MCP servers. List their tools in tools")] = None
    output_format: Annotated[Any, _forbidden("send it as output_config.format")] = None
    thread: Annotated[Any, _forbidden("this server keeps nothing. Send all the messages each time")] = None


class MessagesBody(PromptBody):
    """The body of `/v1/messages`."""

    max_tokens: int = Field(ge=1, lt=1 << 31)
    stream: bool | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    stop_sequences: list[str] | None = None

    @property
    def wants_thinking(self) -> bool:
        return bool(self.thinking and self.thinking.type != "disabled")
