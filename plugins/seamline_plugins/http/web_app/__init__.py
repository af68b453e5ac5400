"""The web app: a page that is a client of the session API, and a route that renders Markdown for the page."""

from seamline import Context, hookimpl, require_extra

inject = ["http"]


@hookimpl
def apply(ctx: Context) -> None:
    require_extra("server", "starlette")
    from seamline_plugins.http.web_app.routes import add_routes

    add_routes(ctx)
