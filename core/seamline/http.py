"""The `http` seam: the server's endpoints. A route is a method and a path, such as `GET /api/sessions/{id}`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from seamline._kernel.registry import Seam
from seamline._util.errors import SeamlineError
from seamline.text import from_json, one_line, to_json

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

__all__ = ["Endpoint", "Handler", "Http", "HttpError", "json_response", "read_body"]

Function = TypeVar("Function", bound=Callable[..., Any])
Body = TypeVar("Body", bound=BaseModel)

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Handler(Protocol):
    """The function that answers a route."""

    async def __call__(self, request: Request) -> Response | dict[str, Any] | list[Any]:
        """Answer a Starlette request that has passed the server's guards. A dict or a list is sent as JSON.

        A `SeamlineError` is sent as an error response, with a status that suits its code.
        """


@dataclass(frozen=True)
class Endpoint:
    """What `@ctx.http.route` registers."""

    handle: Handler
    _: KW_ONLY
    is_page: bool = False  # A browser loads it with a cookie in place of the token, so it must contain no data.


class HttpError(SeamlineError):
    """An error that a handler raises to choose the HTTP status."""

    def __init__(self, status: int, code: str, message: str, *, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers

    def as_json(self) -> dict[str, Any]:
        """Return Anthropic's error format plus our code, so that Anthropic's clients can read a refusal too."""
        type = _ERROR_TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        return {"type": "error", "error": {"type": type, "code": self.code, "message": self.message}}


def json_response(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Build a JSON response. Use this in place of plain data to set the status or headers."""
    from starlette.responses import Response

    return Response(to_json(data), status, headers, "application/json")


async def read_body(request: Request, model: type[Body]) -> Body:
    """Parse the JSON body into a pydantic model, or raise a 400 `HttpError`. An empty body counts as {}."""
    try:
        return model.model_validate(from_json(await request.body() or b"{}", allow_nan=False))
    except ValidationError as invalid:
        errors = (f"{'.'.join(map(str, each['loc'])) or 'the body'}: {each['msg']}" for each in invalid.errors()[:5])
        raise HttpError(400, "USAGE", one_line("; ".join(errors), 1000) + ".") from None
    except ValueError as error:
        raise HttpError(400, "USAGE", f"the body is not JSON: {error}.") from None


class Http(Seam[Endpoint]):
    """Collects the endpoints that the server serves."""

    requires = ("handle",)
    routed = True
    may_be_empty = True

    def route(self, route: str, *, is_page: bool = False) -> Callable[[Function], Function]:
        """Decorate an async function to answer a route, such as "GET /hello/{name}"."""

        def decorate(function: Function) -> Function:
            self.register([route], Endpoint(function, is_page=is_page))
            return function

        return decorate

    def route_name(self, route: str) -> str:
        if not re.fullmatch(r"(GET|POST|PUT|PATCH|DELETE) /\S*", route):
            raise SeamlineError("BAD_PLUGIN", f'"{route}" is not a route. Write a method and a path: "GET /hello".')
        return route
