import json
from contextlib import suppress
from pathlib import Path

import pytest

from rig.agent import logged, run
from seamline.agent import TurnFailed

CASES = sorted(Path(__file__).with_name("replies").glob("*.json"))


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.stem)
async def test_what_real_servers_send_is_read_rightly(model, file):
    case = json.loads(file.read_text(encoding="utf-8"))
    expect = case["expect"]
    model.script(case["response"])
    try:
        result = await run(retries=0, max_steps=1, api=case["protocol"], **model.keywords)
    except TurnFailed as failed:
        result = failed.result
    if "error" in expect:
        assert result.error.code in ([expect["error"]] if isinstance(expect["error"], str) else expect["error"])
        assert expect.get("says", "") in result.error.message
        return
    [message] = logged(result.session_id, "assistant/message")

    def blocks(kind):
        return [block for block in message["content"] if block["type"] == kind]

    got = {
        "text": "".join(block["text"] for block in blocks("text")),
        "reasoning": "".join(block["text"] for block in blocks("reasoning")),
        "finish": message["finish"].replace("-", "_"),
        "usage": {key: message["usage"][key] for key in expect.get("usage", ())},
    }
    with suppress(ValueError):
        got["tool_calls"] = [{"name": b["name"], "arguments": json.loads(b["arguments"])} for b in blocks("tool-call")]
    assert {key: got[key] for key in expect} == expect
    assert len({block["id"] for block in blocks("tool-call")} - {""}) == len(blocks("tool-call"))
