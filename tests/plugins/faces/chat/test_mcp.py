"""An MCP server's prompts and questions, in the chat and on the command line."""

import json

import pytest

from rig.mcp import prompt_server, sdk_server, with_servers
from rig.server import calls, says

pytestmark = pytest.mark.long


def test_a_prompt_is_completed_and_a_typed_number_is_an_answer(model, chat, said):
    model.script(calls("pond__ask", topic="dawn"), says("Finished."))
    screen = chat("--patch", with_servers(pond=sdk_server()), "--approve", "all")
    screen.type("/surv").sees("/pond:survey").press("\x15")
    screen.send("/pond:survey marsh").asks("(decline)").send("2").sees("Finished.")
    assert said() == ["Survey marsh in spring."] and model.tool_result() == "2"
    assert 'The MCP server "pond" asks:' in screen.text


def test_a_task_on_the_command_line_can_be_a_prompt_and_piped_input_cannot(box, model, said):
    flags = *model.flags, "--patch", with_servers(odd=prompt_server([{"name": "p", "arguments": [{"name": "a"}]}]))
    model.script(says("One."), says("Two."), says("Three."))
    assert box.run(*flags, "/odd:p two words", input="Piped.").stdout == "One.\n"
    assert "two words" in (sent := json.dumps(said())) and "Piped." in sent and "/odd:p" not in sent
    box.run(*flags, input="/odd:p")
    assert said() == ["/odd:p"]
    box.run(*flags, "/tmp is full")
    assert said() == ["/tmp is full"]
    assert 'Did you mean "odd:p"?' in box.run(*flags, "/odd:q", status=2).stderr


def test_a_task_runs_the_command_of_a_source_and_never_a_registered_command(box, model, plugin, said):
    source = """
from seamline import hookimpl
inject = ["slash"]

@hookimpl
def apply(ctx):
    @ctx.slash.command
    def greet(typed):
        return f"Hello, {typed.argument}."

    ctx.slash.add_source(lambda session: {"our:greet": ctx.slash.adapter("greet")})
"""
    flags = *model.flags, *plugin(source)
    assert box.run(*flags, "/our:greet Ada").stdout == "Hello, Ada.\n" and not model.requests
    model.script(says("One."))
    assert "/greet does not run" in box.run(*flags, "/greet Ada").stderr and said() == ["/greet Ada"]
