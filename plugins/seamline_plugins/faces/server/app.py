"""Builds a Starlette application from the seam's routes. Every error response has the same shape."""

from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route

from seamline import Invocation, SeamlineError
from seamline._util import logger
from seamline.http import Endpoint, HttpError, json_response
from seamline_plugins.faces.server.security import BY_COOKIE, error_response, missing_token_error

_STATUSES = {
    "USAGE": 400,
    "AUTH": 400,  # This is a model's credential. 401 is only for the server's token.
    "AMBIGUOUS_MODEL": 400,
    "MODEL_NOT_FOUND": 400,
    "DENIED": 403,
    "NO_SESSION": 404,
    "NO_QUESTION": 409,
    "SESSION_BUSY": 409,
    "SESSION_DAMAGED": 422,
    "SESSION_FORMAT": 422,
}


def build_app(endpoints: Mapping[str, Endpoint], invocation: Invocation) -> Starlette:
    routes = sorted(endpoints, key=lambda route: "{" in route)  # Plain paths first, so that no pattern hides them.
    app = Starlette(
        routes=[_route(route, endpoints[route]) for route in routes],
        exception_handlers={HTTPException: _routing_error},
    )
    app.router.redirect_slashes = False
    app.state.dump = invocation.dump
    return app


def _route(route: str, endpoint: Endpoint) -> Route:
    async def respond(request: Request) -> Response:
        if request.scope.get(BY_COOKIE) and not endpoint.is_page:
            return error_response(missing_token_error())
        try:
            answer = await endpoint.handle(request)
            return answer if isinstance(answer, Response) else json_response(answer)
        except HttpError as error:
            return error_response(error)
        except SeamlineError as error:
            return error_response(HttpError(_STATUSES.get(error.code, 500), error.code, error.message))
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException:
            raise
        except Exception as error:
            message = f"{route} failed: {SeamlineError.of(error).message}"
            logger.warning("%s", message)
            logger.debug("", exc_info=True)
            return error_response(HttpError(500, "INTERNAL", message))

    method, _, path = route.partition(" ")
    return Route(path, respond, methods=[method])


def _routing_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f'{request.method} {request.url.path}: {error.detail}. "seamline seams --profile web" lists the routes.'
    headers = error.headers
    if error.status_code == 405:  # Starlette names the methods of only the first route with this path.
        matching = (route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE)
        headers = {"allow": ", ".join(sorted({method for route in matching for method in route.methods}))}
    return error_response(HttpError(error.status_code, "USAGE", message, headers=headers))
