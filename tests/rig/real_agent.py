"""The conformance suite, with a real agent CLI behind the provider."""

import json
import shutil
import socket

import pytest

from rig.protocols import encode_reply
from seamline import testing


@pytest.mark.agents
class RealAgent(testing.SubagentsSuite):
    program = ""
    protocol = "openai-chat"  # The protocol in which the agent calls its model.
    timeout = 150

    @pytest.fixture(autouse=True)
    def _require_isolation(self, box):
        if not shutil.which(self.program):
            pytest.skip(f"needs {self.program} on PATH. Run: make test-agents")
        if {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0", "ip6tnl0"}:
            pytest.skip("needs a network namespace with loopback alone. Run: make test-agents")

    def encode(self, reply):
        return super().encode(reply) if self.protocol == "openai-chat" else encode_reply(self.protocol, reply)

    def delegate(self, box, url, *args, status=0, **settings):
        """Run `seamline delegate` on this agent, set up as for the suite's rules, and with `settings` on top."""
        agent = self.plugin.removeprefix("agent-cli-")
        row = {"id": agent, "config": dict(self.config_for(url, box.home)) | settings}
        (patch := box.root / "agent.json").write_text(json.dumps({"plugins": [row]}))
        return box.run("delegate", "--patch", patch, agent, *args, status=status, timeout=self.timeout)
