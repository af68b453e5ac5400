import json
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import damaged, examples, mutated
from rig.messages import IMAGE, TOOL, USE, assistant, request_body, result, text, user
from rig.protocols import EVENTS

SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "anyOf": [{"$ref": "#/$defs/b"}],
    "$defs": {"b": {}},
}
RICH = request_body(
    system=[text("Be kind.", cache_control={"type": "ephemeral", "ttl": "1h"})],
    messages=[
        user("Hi", IMAGE),
        {"role": "system", "content": "Hurry", "output_config": {"effort": "low"}},
        assistant({"type": "thinking", "thinking": "Hm", "signature": "x"}, USE),
        user(result([text("noon"), IMAGE, {"type": "tool_reference", "tool_name": "clock"}], is_error=True)),
    ],
    tools=[TOOL | {"input_schema": SCHEMA}],
    tool_choice={"type": "auto"},
    thinking={"type": "enabled", "budget_tokens": 1024},
    output_config={"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
    temperature=1,
    stream=False,
)
WORDS = ["type", "role", "text", "user", "system", "assistant", "tool_use", "document", "$ref", "#", "items", "low"]
CALLS = [
    ("POST", "sessions", {"model": "mock/scripted", "thinking": None, "fork": "ID"}),
    ("PATCH", "sessions/ID", {"model": "my-google/m", "thinking": "low"}),
    ("POST", "sessions/ID/messages", {"text": "Hi"}),
    ("POST", "sessions/ID/commands", {"name": "compact", "argument": "briefly"}),
    ("POST", "sessions/ID/commands", {"name": "undo", "argument": "1"}),
    ("POST", "sessions/ID/answers", {"id": 1, "answer": "yes"}),
    *(("POST", f"sessions/ID/{action}", {}) for action in ("cancel", "close")),
    *(("GET", f"sessions/ID{part}", {}) for part in ("", "/requests/N", "/transcript?limit=N&before=N")),
    ("GET", "sessions?limit=N&offset=N", {}),
    ("DELETE", "sessions/ID/queue/N", {}),
]
ODD = ["0", "1", "5", "-1", "1.5", "9" * 18, "9" * 5000, "²", " ", "...", "/", "\0", "é" * 100, b"\xff"]
odd = st.sampled_from(ODD).map(lambda each: quote(each, safe=""))


def bodies(good):
    spoilt = mutated(good, WORDS).map(lambda body: json.dumps(body).encode())
    return st.sampled_from([spoilt, spoilt, spoilt, damaged(json.dumps(good).encode())]).flatmap(lambda each: each)


@examples(15)
@given(st.sampled_from(list(EVENTS)).flatmap(lambda protocol: bodies(RICH | {"model": f"my-{protocol}/m"})))
def test_any_body_reaches_the_model_or_is_refused_by_the_messages_api(served, body):
    for route in ("/v1/messages", "/v1/messages/count_tokens"):
        response = served.client.post(route, content=body)
        assert response.status_code in (200, 400, 429), response.text


@examples(4)
@given(st.data())
def test_no_calls_make_the_session_api_fail(served, data):
    id = served.new("Hi").removeprefix("sessions/")
    for method, path, good in data.draw(st.lists(st.sampled_from(CALLS), min_size=2, max_size=6)):
        path = path.replace("N", data.draw(odd)).replace("ID", data.draw(st.sampled_from([id, id, data.draw(odd)])))
        good = {name: id if value == "ID" else value for name, value in good.items()}
        body = data.draw(st.just(json.dumps(good).encode()) | bodies(good))
        response = served.client.request(method, f"/api/{path}", content=body)
        assert response.is_success or (response.is_client_error and response.json()["error"]["message"]), response.text
    served.state(f"sessions/{id}", lambda state: not state["is_busy"])
    assert "INTERNAL" not in json.dumps([served.get(f"sessions/{id}{part}") for part in ("", "/transcript")])
    served.post(f"sessions/{id}/close")


def test_a_wrong_method_is_told_all_the_right_ones(served):
    assert served.client.put("/api/sessions").headers["allow"] == "GET, HEAD, POST"
