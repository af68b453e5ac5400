"""The seam's routes as a Starlette application, in which every failure has one shape."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route

from seamline import Invocation, SeamlineError
from seamline._util import logger
from seamline.http import Endpoint, Http, HttpError, json_response
from seamline_plugins.faces.server.security import BY_COOKIE, no_token, refusal

_STATUSES = {
    "USAGE": 400,
    "AUTH": 400,  # A model's credential. 401 is for the server's own token.
    "AMBIGUOUS_MODEL": 400,
    "MODEL_NOT_FOUND": 400,
    "DENIED": 403,
    "NO_SESSION": 404,
    "NO_QUESTION": 409,
    "SESSION_BUSY": 409,
    "SESSION_DAMAGED": 422,
    "SESSION_FORMAT": 422,
}


def application(http: Http, invocation: Invocation) -> Starlette:
    in_order = sorted(http.routes, key=lambda route: "{" in route)  # So that a pattern cannot hide a plain path.
    app = Starlette(
        routes=[_route(route, http.adapter(route)) for route in in_order],
        exception_handlers={HTTPException: _unrouted},
    )
    app.router.redirect_slashes = False
    app.state.dump = invocation.dump
    return app


def _route(route: str, endpoint: Endpoint) -> Route:
    async def respond(request: Request) -> Response:
        if request.scope.get(BY_COOKIE) and not endpoint.is_page:
            return refusal(no_token())
        try:
            answer = await endpoint.handle(request)
            return answer if isinstance(answer, Response) else json_response(answer)
        except HttpError as error:
            return refusal(error)
        except SeamlineError as error:
            return refusal(HttpError(_STATUSES.get(error.code, 500), error.code, error.message))
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException:
            raise
        except Exception as error:
            message = f"{route} failed: {SeamlineError.of(error).message}"
            logger.warning("%s", message)
            logger.debug("", exc_info=True)
            return refusal(HttpError(500, "INTERNAL", message))

    method, _, path = route.partition(" ")
    return Route(path, respond, methods=[method])


def _unrouted(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f'{request.method} {request.url.path}: {error.detail}. "seamline seams --profile web" lists the routes.'
    headers = error.headers
    if error.status_code == 405:  # Starlette names the methods of only the first route with this path.
        fitting = (route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE)
        headers = {"allow": ", ".join(sorted({method for route in fitting for method in route.methods}))}
    return refusal(HttpError(error.status_code, "USAGE", message, headers=headers))
