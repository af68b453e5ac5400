"""A toolkit for plugins that speak a model vendor's protocol over HTTP.

Subclass `HttpAdapter` to build the request, and `Reader` to parse the reply. The toolkit supplies routes, credentials,
headers, HTTP, server-sent events, error codes and retries.
"""

from seamline._util.version import USER_AGENT
from seamline.auth.config import LOOPBACK
from seamline.llm.catalog import Headers
from seamline.wire.adapter import HttpAdapter
from seamline.wire.config import BaseUrl, Compat, Config, Route, Routes
from seamline.wire.endpoint import Endpoint, Post, Target, without_none
from seamline.wire.errors import error_from
from seamline.wire.fitting import stream_fitted
from seamline.wire.history import CallIds, Round, bound, rounds, translated
from seamline.wire.reader import MAX_EVENT_BYTES, MAX_REPLY_BYTES, PartsReader, Reader, parts
from seamline.wire.schemas import closed_schema, is_strict, object_schema, plain_schema
from seamline.wire.tool_schemas import SchemaRules, fit_tool_schema

__all__ = [
    "LOOPBACK",
    "MAX_EVENT_BYTES",
    "MAX_REPLY_BYTES",
    "USER_AGENT",
    "BaseUrl",
    "CallIds",
    "Compat",
    "Config",
    "Endpoint",
    "Headers",
    "HttpAdapter",
    "PartsReader",
    "Post",
    "Reader",
    "Round",
    "Route",
    "Routes",
    "SchemaRules",
    "Target",
    "bound",
    "closed_schema",
    "error_from",
    "fit_tool_schema",
    "is_strict",
    "object_schema",
    "parts",
    "plain_schema",
    "rounds",
    "stream_fitted",
    "translated",
    "without_none",
]
