"""Every shipped provider passes the public suites. The worlds and the embedded model run them in other files."""

import asyncio
from importlib import metadata

import pytest

from rig.agent import log_of, scripted
from rig.box import CHECKOUT
from rig.protocols import encode_reply
from rig.vendors import VENDORS
from seamline import testing


class Hosted(testing.HttpLlmSuite):
    def __init_subclass__(cls, vendor):
        cls.vendor = VENDORS[vendor]
        cls.plugin, cls.model = cls.vendor.plugin, f"lab/{cls.vendor.id}"

    def config_for(self, url):
        return {"routes": {"lab": {"base_url": url, "api_key": self.api_key} | self.vendor.settings}}

    def encode(self, reply):
        return encode_reply(self.vendor.protocol, reply)


class TestChat(testing.HttpLlmSuite):
    plugin = "openai-chat"
    model = "lab/m"


class TestResponses(Hosted, vendor="responses"):
    pass


class TestAnthropic(Hosted, vendor="anthropic"):
    pass


class TestGoogle(Hosted, vendor="google"):
    pass


@pytest.mark.long
class TestVertexGemini(Hosted, vendor="vertex-gemini"):
    pass


@pytest.mark.long
class TestVertexClaude(Hosted, vendor="vertex-claude"):
    pass


@pytest.mark.long
class TestBedrock(Hosted, vendor="bedrock"):
    pass


class TestMock(testing.LlmSuite):
    plugin = "mock"


class TestReplay(testing.LlmSuite):
    plugin = "replay"

    @pytest.fixture(autouse=True)
    def _recorded(self, workspace):
        async def record():
            harness, _ = scripted(*([f"Step {n}.", testing.calls("glob", pattern=f"{n}")] for n in range(15)), "Done.")
            async with harness:
                return log_of((await harness.run("go")).session_id)

        self.config = {"file": asyncio.run(record())}


class TestFs(testing.PosixFsSuite):
    plugin = "fs-local"


class TestSubprocess(testing.SubprocessSuite):
    plugin = "subprocess-local"


@pytest.mark.needs("bash")
class TestBash(testing.ShellSuite):
    plugin = "bash"


@pytest.mark.long
@pytest.mark.needs("pwsh")
class TestPwsh(testing.ShellSuite):
    plugin = "pwsh"
    commands = {
        "fail": "'out'; sh -c 'echo err >&2; exit 3'",
        "quote": "'it''s $x \"ö\"'\n# A comment.\nWrite-Output  'two  spaces'",
        "folder": "$PWD.Path",
        "variable": '"$env:WORD"',
        "pagers": '"$env:PAGER $env:GIT_PAGER $env:EDITOR $env:GIT_EDITOR"',
        "linger": f"sh -c '{testing.ShellSuite.commands['linger']}'",
    }


class TestSessions(testing.SessionsSuite):
    plugin = "sessions-jsonl"


class TestSkills(testing.SkillsSuite):
    plugin = "skills-folders"


class TestFileTools(testing.ToolsSuite):
    plugin = "tool-fs"


class TestBashTool(testing.ToolsSuite):
    plugin = "tool-bash"


def test_no_shipped_provider_is_without_its_suite():
    entries = metadata.distribution("seamline").entry_points.select(group="seamline.plugins")
    folders = ("llm", "fs", "subprocess", "shell", "sessions", "skills")
    providers = {entry.name for entry in entries if entry.module.split(".")[1] in folders}
    tested = {suite.plugin for name, suite in globals().items() if name.startswith("Test")}
    elsewhere = "".join(file.read_text() for file in CHECKOUT.glob("tests/**/test_*.py"))
    untested = {name for name in providers - tested if f'    plugin = "{name}"\n' not in elsewhere}
    assert untested == {"model-overrides", "vendor-search", "checkpoints", "diffs"}  # These are not providers.
