import asyncio
import re

import httpx
import pytest

from rig.agent import failure, run
from rig.box import eventually
from rig.protocols import reply
from rig.server import fails
from rig.vendors import VENDORS
from seamline.auth import OAuth, store
from seamline.auth.login import log_in_with_browser


@pytest.fixture
def lab(model, oauth):
    model.script(reply("anthropic", "done"))
    return VENDORS["anthropic"].keywords(model, api_key=None, oauth=oauth.settings)


def log_in(oauth, **changes):
    tokens = log_in_with_browser(OAuth(**oauth.settings), lambda url: httpx.get(url, follow_redirects=True))
    with store.editing() as entries:
        entries["lab"] = {"oauth": tokens | changes}
    oauth.grants.clear()


def tokens_sent(model):
    return [headers["authorization"].removeprefix("Bearer ") for headers in model.headers]


def visit(login, more=""):
    login.stderr.readline()
    url = login.stderr.readline().strip()
    stray = httpx.get(httpx.URL(url).params["redirect_uri"] + "?code=planted&state=other")
    assert (stray.status_code, httpx.get(url + more, follow_redirects=True).status_code) == (400, 200)
    return login.communicate(timeout=60)


async def test_a_login_in_a_browser_gives_a_bearer_token(box, model, oauth, lab):
    assert "seamline auth login lab" in (await failure(**lab)).message
    shown = "".join(visit(box.fork("auth", "login", "lab", "--patch", lab["patch"])))
    shown += box.run("auth", "status", "lab", "--patch", lab["patch"]).stdout
    await run(**lab)
    [issued] = oauth.issued
    assert tokens_sent(model) == [issued["access_token"]] and "x-api-key" not in model.headers[0]
    assert issued["scope"] == "chat" and "an OAuth login" in shown and issued["access_token"] not in shown


def test_a_login_that_is_denied_stores_nothing(box, lab):
    _, errors = visit(box.fork("auth", "login", "lab", "--patch", lab["patch"]), "&deny=1")
    assert "access_denied" in errors and not store.read()


@pytest.mark.long
def test_a_login_with_a_device_code_waits_for_the_user(box, oauth, lab):
    login = box.fork("auth", "login", "lab", "--device", "--patch", lab["patch"])
    code = re.search(r"/activate and enter the code (\S+)", login.stderr.readline())[1]
    assert eventually(lambda: oauth.grants) and login.poll() is None
    oauth.verdicts[code] = True
    assert login.wait(60) == 0 and store.read()["lab"]["oauth"]["access_token"] == oauth.issued[0]["access_token"]


@pytest.mark.long
def test_eight_processes_make_one_refresh(box, model, oauth, lab):
    log_in(oauth, expires_at=0)
    with store.editing():  # Held until all eight have found the token expired, and wait for the lock.
        runs = [box.fork("--patch", lab["patch"], "--model", "lab/m", "hi") for _ in range(8)]
        for each in runs:
            each.stdin.close()  # A run waits for piped input.
        assert eventually(lambda: sum(b"request/sent" in log.read_bytes() for log in box.logs()) == 8, 60)
        oauth.delay = 0.5
    assert [(each.wait(60), each.stdout.read()) for each in runs] == [(0, "done\n")] * 8
    assert oauth.grants == ["refresh_token"] and set(tokens_sent(model)) == {oauth.issued[1]["access_token"]}
    assert {store.read()["lab"]["oauth"]["refresh_token"]} == oauth.refresh_tokens


async def test_a_token_that_is_refused_early_is_refreshed_once(model, oauth, lab):
    log_in(oauth)
    model.script(fails(401, "Revoked."))
    assert (await failure(**lab)).code == "AUTH"
    assert tokens_sent(model) == [token["access_token"] for token in oauth.issued] and len(oauth.issued) == 2


async def test_a_refresh_that_is_cancelled_is_stored_all_the_same(oauth, lab):
    log_in(oauth, expires_at=0)
    oauth.delay = 0.3
    turn = asyncio.create_task(run(**lab))
    assert await asyncio.to_thread(eventually, lambda: oauth.grants)
    turn.cancel()
    assert (await run(**lab)).text == "done" and oauth.grants == ["refresh_token"]


async def test_a_refresh_that_fails_erases_nothing_and_says_what_to_do(oauth, lab):
    log_in(oauth, expires_at=0)
    before = store.path().read_bytes()
    oauth.refresh_tokens.clear()
    assert re.match("AUTH.*invalid_grant.*seamline auth login lab", str(await failure(**lab)))
    oauth.http.shutdown()
    assert (await failure(**lab)).code == "TRANSPORT" and store.path().read_bytes() == before


async def test_a_token_goes_only_to_the_server_that_gave_it(model, oauth, lab):
    log_in(oauth, expires_at=0)
    moved = {"anthropic.routes.lab.oauth.token_url": f"{model.url}/token"}
    assert "other OAuth settings" in (await failure(**lab, set=moved)).message and not model.received
