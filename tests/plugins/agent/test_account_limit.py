"""A rate limit that is below the model's window, as on the lowest tier of an account."""

import json

import pytest

from rig.agent import failure, logged, run
from rig.server import calls, fails, says

ENTRY = "openai-chat.routes.adhoc.models.test-model"
VENDOR = [f"{ENTRY}.context_window=400000", f"{ENTRY}.cost={{input: 1, output: 1}}"]


class LowTier:
    """Refuses a request whose prompt and output limit exceed the account's tokens for a minute."""

    def __init__(self, model, *replies, limit=8000):
        self.replies, self.limit, self.refusals = list(replies), limit, 0
        model.script(self.answer)

    def answer(self, request):
        if (tokens := len(json.dumps(request)) // 4 + request.get("max_tokens", 0)) > self.limit:
            self.refusals += 1
            return fails(429, f"Request too large on tokens per min (TPM): Limit {self.limit}, Requested {tokens}.")
        if not request.get("tools"):
            return says("The ledger was read.")
        return self.replies.pop(0) if self.replies else says("done")


@pytest.fixture
def reads(box):
    box.write("ledger.txt", "".join(f"this is another entry of a long ledger, at {n}\n" for n in range(1900)))
    return [calls("read", id=f"c{n}", path="ledger.txt", offset=1 + 100 * n) for n in range(8)]


@pytest.mark.parametrize("settings", [VENDOR, []], ids=["listed", "unknown"])
async def test_after_one_refusal_the_session_stays_below_the_limit(model, reads, settings):
    server = LowTier(model, *reads)
    result = await run(**model.keywords, set=settings)
    assert (result.text, server.refusals) == ("done", 1)
    assert "another entry" in model.tool_result()
    [event] = logged(result.session_id, "model/window")
    assert (event["source"], event["tokens"]) == ("account", 8000)


@pytest.mark.parametrize("settings", [VENDOR, []], ids=["listed", "unknown"])
async def test_a_session_that_is_far_over_the_limit_goes_on_and_follows_a_higher_limit(model, reads, settings):
    LowTier(model, *reads, limit=10**6)
    id = (await run(**model.keywords, set=settings)).session_id
    server = LowTier(model)
    assert ((await run(resume=id, **model.keywords, set=settings)).text, server.refusals) == ("done", 1)
    LowTier(model, reads[0], limit=10**6)
    await run(resume=id, **model.keywords, set=settings)
    assert len(model.tool_result()) > 40_000


async def test_a_task_over_the_limit_fails_with_the_limit_and_the_next_turn_works(model):
    server = LowTier(model)
    failed = await failure("word " * 9000, **model.keywords, set=VENDOR)
    assert (failed.code, server.refusals) == ("CONTEXT_OVERFLOW", 1)
    assert "one request at most 8,000 tokens" in str(failed)
    assert (await run(resume=failed.result.session_id, **model.keywords, set=VENDOR)).text == "done"


def test_a_replay_follows_the_limit_in_the_log(box, model, reads):
    LowTier(model, *reads[:4])
    box.run(*model.flags, "Read the ledger.")
    box.run("sessions", "replay", box.logs()[0].stem)
