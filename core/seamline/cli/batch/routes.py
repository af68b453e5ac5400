"""Finds the route of each task's model, for `--route-concurrency`."""

from collections.abc import Collection, Iterable

from seamline._util import logger
from seamline._util.errors import SeamlineError, suggest
from seamline.agent import Agent
from seamline.cli.batch.waiting import Model
from seamline.sessions import Sessions
from seamline.text import one_line


async def routes_of(
    models: Iterable[Model], capped: Collection[str], agent: Agent, sessions: Sessions
) -> dict[Model, str]:
    """Turns may run elsewhere, with routes and keys that are not here. So what cannot be found is only a warning."""
    warn = logger.warning
    routes: dict[Model, str] = {}
    async with sessions.open(stored=False) as session:
        for model in dict.fromkeys(models):
            try:
                routes[model] = agent.request(session, model).route
            except SeamlineError:
                if model and "/" in model:
                    routes[model] = model.partition("/")[0]
                else:
                    warn("No cap holds for %s, whose route is unknown here. Write ROUTE/MODEL.", name_of(model))
    for route in capped:
        if routes and route not in routes.values():
            warn(
                'No task that is left has the route "%s", so its cap is idle. %s',
                route,
                suggest(route, routes.values()),
            )
    return routes


def name_of(model: Model) -> str:
    return one_line(model) if model else "the default model"
