"""The agents in this process pass the suite that the real CLIs do in tests/real_agents."""

import pytest

from seamline import testing


@pytest.mark.needs("bash")
class TestSpawn(testing.SubagentsSuite):
    plugin, model = "subagent-spawn", "suite/test-model"


@pytest.mark.long
class TestFork(TestSpawn):
    plugin = "subagent-fork"
