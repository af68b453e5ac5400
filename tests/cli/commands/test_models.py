import json
import re

from rig.box import parse_lines
from rig.server import fails, json_reply


def only(box, **routes):
    """A profile with no shipped route, so that a refresh can reach nothing but the scripted server."""
    off = [{"id": id, "disabled": True} for id in ("openai-responses", "anthropic", "google", "openai-chat")]
    rows = [*off, {"id": "lab", "name": "openai-chat", "config": {"routes": routes}}]
    return "--patch", str(box.write("lab.yaml", json.dumps({"plugins": rows})))


def test_the_table_shows_which_are_usable_and_why_not(box):
    box.env["ANTHROPIC_API_KEY"] = "secret"
    shown = box.run("models").stdout
    assert re.search(r"^anthropic/claude\S+ +\d+k +\d+k +[\d.]+, [\d.]+.* yes$", shown, re.MULTILINE)
    assert re.search(r"^google/gemini.* no: set GEMINI_API_KEY$", shown, re.MULTILINE)
    assert re.search(r"^ollama/\* .* yes$", shown, re.MULTILINE) and "secret" not in shown
    assert {line["route"] for line in parse_lines(box.run("models", "CLAUDE-*", "--json").stdout)} == {"anthropic"}
    assert "ROUTE/MODEL" in box.run("models", "xyzzy", status=1).stderr


def test_a_refreshed_listing_serves_offline_and_a_failed_refresh_keeps_it(box, model):
    pricing = {"prompt": "0.000001", "completion": "0.000004"}
    data = [
        {"id": "org/zorb\x1b[2J", "context_length": 32768, "pricing": pricing},
        {"id": "auto", "pricing": {"prompt": "-1"}},
    ]
    model.pages["/v1/models"] = json_reply({"data": data})
    shut = {"base_url": model.url, "api_key_env": "SHUT_KEY"}
    flags = only(box, lab={"base_url": model.url, "api_key": "k"}, shut=shut, dead={"base_url": f"{model.url}/dead"})
    refreshed = box.run("models", "refresh", *flags)
    assert refreshed.stdout == "lab: 2 listed\n" and re.fullmatch("dead: not refreshed.*\n", refreshed.stderr)
    assert len(model.received) == 2

    model.pages["/v1/models"] = fails(500, "Down.")
    errors = box.run("models", "refresh", "lab", "shut", *flags, status=1).stderr
    assert "Down." in errors and "SHUT_KEY" in errors
    assert re.search(r"lab/org/zorb\\x1b\[2J +32k +\? +1, 4 ", box.run("models", "zorb", *flags).stdout)
    assert "$0.0000" in box.run(*flags, "--model", "zorb", "hi").stderr
