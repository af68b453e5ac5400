"""`Login`, with which a row offers `seamline auth login NAME` for a server that is not a model's route."""

from __future__ import annotations

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from seamline._util import Json
from seamline._util.errors import LlmError
from seamline._util.fingerprint import fingerprint
from seamline._util.powers import Power
from seamline.auth import store
from seamline.powers import host_of

if TYPE_CHECKING:
    from seamline._kernel.context import BaseContext
    from seamline.auth.browser import Browser

FORMAT = 1


class Login(ABC):
    """A login to the server `name` at `url`. What it stores in auth.json belongs to that name and that URL alone."""

    def __init__(self, ctx: BaseContext, name: str, url: str) -> None:
        self.ctx = ctx
        self.name = name
        self.url = url
        self._key = f"{name}@{fingerprint(url)[:32]}"  # A digest, since the URL may hold a key.
        self._full_name = f"{ctx.id}:{name}"

    def register(self) -> None:
        """Offer the login to `seamline auth`. Call this in `apply`."""
        self.ctx._tree.logins.append(self)

    @abstractmethod
    def log_in(self, scopes: Sequence[str]) -> None:
        """Block until the user has logged in, and `save` the result. `scopes` has each `--scope`."""

    def obstacle(self) -> str | None:
        """Say what the user must do, if that is known without asking a server."""
        return None

    def command(self, scopes: Sequence[str] = ()) -> str:
        """Return the command that logs in, with this run's profile flags. Call this after `apply`."""
        tree = self.ctx._tree
        names = [*tree.registry("llm", tree.profile.root).routes, *(login.name for login in tree.logins)]
        is_clear = names.count(self.name) == 1 and not self.name.startswith("-")
        words = [self.name if is_clear else self._full_name, *(f"--scope={scope}" for scope in scopes)]
        words += tree.flags_for(self.ctx._row)
        return f"seamline auth login {shlex.join(map(self.ctx.masked, words))}"  # Quoting could split a secret.

    def stored(self) -> Json | None:
        """Return what was last saved. A composition that must not depend on the user, as in `diff`, has nothing."""
        if not self.ctx._tree.profile.overrides.reads_home:
            return None
        return self._value_of(store.read())

    def save(self, value: Json | None, *, replacing: Json | None) -> bool:
        """Store `value` and return True, unless what is stored is no longer `replacing`. A value of None deletes."""
        with store.editing() as entries:
            if self._value_of(entries) != replacing:
                return False
            if value is None:
                entries.pop(self._key, None)
            else:
                entries[self._key] = {"format": FORMAT, "login": value}
        return True

    def _value_of(self, entries: store.Entries) -> Json | None:
        match entries.get(self._key):
            case None:
                return None
            case {"format": version, "login": dict(value)} if version == FORMAT:
                return value
        fix = f"Upgrade Seamline, or run: seamline auth logout {shlex.quote(self._key)}"
        raise LlmError("AUTH", f'the login for "{self.name}" in {store.path()} has an unknown form. {fix}')

    def _browser(self, port: int) -> Browser:
        from seamline.auth.browser import Browser

        return Browser(port)

    def _check_policies(self, url: str) -> None:
        """Refuse a host that a policy's `network` does not list. A server names its login server only at run time."""
        from seamline._util.powers.matching import covers

        host = Power("network", host_of(url))
        for listed in (policy.get("network", True) for policy in self.ctx._tree.policies):
            if listed is not True and not any(covers(Power("network", each), host) for each in listed or ()):
                cause = f'the login for "{self.name}" needs {host.target}, which a policy does not allow.'
                raise LlmError("AUTH", f'{cause} The policy must list that host under "network".')


def name_in_key(key: str) -> str | None:
    """Return the server's name, if this key of auth.json is that of a `Login`."""
    found = re.fullmatch(r"(.*)@[0-9a-f]{32}", key, re.DOTALL)
    return found[1] if found else None
