"""Each rule of each suite fails for a provider that breaks it, and says so usefully."""

import pytest

from rig import broken
from rig.box import CHECKOUT, GREETER
from seamline import testing

SUITES = [suite for name, suite in vars(testing).items() if name.endswith("Suite")]
PLUGIN = str(CHECKOUT / "tests/rig/broken/plugin.py")


def report(suite, rule, workspace, monkeypatch, **attributes):
    with pytest.raises(pytest.fail.Exception) as failed:
        getattr(type("TestIt", (suite,), attributes)(), rule)(workspace, monkeypatch)
    return failed.value.msg


@pytest.mark.needs("bash")
@pytest.mark.parametrize("fault", broken.FAULTS)
@pytest.mark.long
def test_a_fault_is_caught_by_its_rule(fault, workspace, monkeypatch):
    provider = broken.FAULTS[fault]
    suite = getattr(testing, provider.suite)
    is_late = any(word in provider.finding for word in ("took", "run", "stay", "ignored"))
    attributes = {"plugin": PLUGIN, "config": {"fault": fault}, "patience": 0.5 if is_late else 5}
    for name in {"timeout", "patience", "model"}.intersection(dir(provider)):
        attributes[name] = getattr(provider, name)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests"))  # For the rules that start a second harness.
    stated, found, remedy = report(suite, provider.rule, workspace, monkeypatch, **attributes).split("\n")
    rule = getattr(suite, provider.rule).rule
    assert (stated, remedy) == (f"Rule broken: {rule.statement}", f"To mend it:  {rule.remedy}")
    assert provider.finding in found


def test_a_key_in_plain_text_is_caught_at_any_depth(box, workspace, monkeypatch):
    nested = "class Server(PluginConfig):\n    secret_key: str\n    eos_token: str\n\nclass Config(PluginConfig):\n"
    source = GREETER.replace("class Config(PluginConfig):\n", f"{nested}    servers: dict[str, Server] = {{}}\n")
    plugin = str(box.write("mine.py", source))
    found = report(testing.LlmSuite, "test_secrets_are_marked", workspace, monkeypatch, plugin=plugin)
    assert "Found:       secret_key is plain text" in found


def test_every_rule_has_a_provider_that_breaks_it():
    rules = {test for suite in SUITES for name in dir(suite) if hasattr(test := getattr(suite, name), "rule")}
    covered = {getattr(getattr(testing, provider.suite), provider.rule) for provider in broken.FAULTS.values()}
    assert rules - covered == {testing.LlmSuite.test_secrets_are_marked}


@pytest.mark.parametrize(
    ("attributes", "said"),
    [
        ({}, 'plugin = "acme"'),
        ({"plugin": "fs-lcal"}, 'Did you mean "fs-local"?'),
        ({"plugin": "limits"}, "registers nothing on fs"),
        ({"plugin": "fs-local", "config": {"root": "/"}}, "no such setting"),
        ({"plugin": "fs-local", "timeout": 0.001}, "still not done after 0.001 s"),
    ],
)
def test_a_suite_never_passes_on_the_wrong_plugin(attributes, said, workspace, monkeypatch):
    assert said in report(testing.FsSuite, "test_the_version_follows_the_content", workspace, monkeypatch, **attributes)
