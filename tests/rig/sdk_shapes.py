"""Checks the shape of a request against the vendor's own SDK: its types, or its service model."""

import json
import re
import types
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typing_extensions as typing


def check_shape(protocol, body):
    {"google": _google, "bedrock": _bedrock}.get(protocol, _check_typed_dict)(protocol, body)


def _check_typed_dict(protocol, body):
    if protocol == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

        # The SDK speaks a later version of the API, which has dropped these two.
        body = {"model": "m"} | {
            k: v for k, v in body.items() if k not in ("temperature", "top_p", "anthropic_version")
        }
    elif protocol == "openai-chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    elif body.get("type") == "response.create":
        from openai.types.responses.responses_client_event_param import ResponseCreate as Params
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    mismatch = _find_mismatch(body, Params, "body")
    assert not mismatch, mismatch


_hints = cache(lambda kind: typing.get_type_hints(kind, include_extras=True))


def _find_mismatch(value, kind, path):
    """Describe where `value` does not fit `kind`. pydantic would accept unknown keys, and check an `Iterable` late."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, typing.Required):
        return _find_mismatch(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        mismatches = [_find_mismatch(value, each, path) for each in arguments]
        return all(mismatches) and max(mismatches, key=lambda mismatch: len(mismatch.partition(" ")[0]))
    if typing.is_typeddict(kind) and isinstance(value, dict):
        hints = _hints(kind)
        required = {key for key, hint in hints.items() if get_origin(hint) is typing.Required}
        if wrong := (value.keys() - hints.keys()) | (required - value.keys()):
            return f"{path} has, or lacks, {wrong}"
        return next(
            filter(None, (_find_mismatch(item, hints[key], f"{path}.{key}") for key, item in value.items())), None
        )
    if origin is dict and isinstance(value, dict):
        return None
    if origin not in (None, dict, Literal) and issubclass(origin, Iterable) and isinstance(value, list):
        return next(
            filter(None, (_find_mismatch(item, arguments[0], f"{path}.{at}") for at, item in enumerate(value))), None
        )
    fits = value in arguments if origin is Literal else kind in (Any, object, type(value))
    return None if fits or (kind, type(value)) == (float, int) else f"{path} is not {kind}"


def _google(_, body):
    from google.genai import types

    kinds = {"contents": types.Content, "tools": types.Tool, "systemInstruction": types.Content}
    kinds |= {"generationConfig": types.GenerationConfig, "toolConfig": types.ToolConfig}
    for key, value in body.items():
        for each in value if isinstance(value, list) else [value]:
            kinds[key].model_validate_json(json.dumps(each))


@cache
def _converse():
    import botocore.session

    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("ConverseStream").input_shape


def _bedrock(_, body):
    from botocore.validate import validate_parameters

    validate_parameters(body | {"modelId": "m"}, _converse())
    _check_strings(body, _converse())


def _check_strings(value, shape):
    """Check enums and patterns, which botocore leaves to the server."""
    if shape.type_name == "list":
        for item in value:
            _check_strings(item, shape.member)
    elif shape.type_name == "structure" and not shape.is_document_type:
        for key, item in value.items():
            _check_strings(item, shape.members[key])
    elif shape.type_name == "string":
        assert value in (shape.enum or [value]), value
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value), value
        assert len(value) <= shape.metadata.get("max", len(value)), value
