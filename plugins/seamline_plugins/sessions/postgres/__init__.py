"""Stores sessions in PostgreSQL, where every machine can reach them. Needs the `postgres` extra."""

import os
from collections.abc import AsyncIterator

from pydantic import Field, SecretStr

from seamline import Context, Finding, PluginConfig, Power, hookimpl, require_extra
from seamline.sessions import Session

inject = ["sessions"]

URL_VARIABLE = "SEAMLINE_POSTGRES_URL"


class Config(PluginConfig):
    url: SecretStr | None = Field(None, description=f"Such as postgresql://USER@HOST/NAME. By default, {URL_VARIABLE}.")
    batch_seconds: float = Field(0.1, ge=0, le=60, description="Seconds to collect chunks before writing them.")
    connections: int = Field(4, ge=1, description="The size of the pool. One more connection listens for changes.")
    patience: float = Field(60, gt=0, description="Seconds to keep retrying while the database is down.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("postgres", "psycopg", "psycopg_pool")
    from seamline_plugins.sessions.postgres.database import Database
    from seamline_plugins.sessions.postgres.store import Store

    url = config.url.get_secret_value() if config.url else os.environ.get(URL_VARIABLE, "")
    database = Database(url.strip(), f"{URL_VARIABLE}, or {ctx.id}.url", config.connections, config.patience)
    store = Store(database, config.batch_seconds)
    ctx.sessions.register(["postgres"], store)
    ctx.hide_variables([URL_VARIABLE, "PGPASSWORD"])
    ctx.lifespan(store.running)

    @ctx.declare_powers
    def powers() -> list[Power]:
        hosts = database.hosts() or ["the database that the setting names" if config.url else f"${URL_VARIABLE}"]
        return [Power("network", host, setting="url") for host in hosts]

    @ctx.doctor
    async def report_database(session: Session) -> AsyncIterator[Finding]:
        yield Finding("ok", f"sessions are kept in {database.name}")
