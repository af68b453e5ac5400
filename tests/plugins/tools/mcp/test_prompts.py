"""A server's prompts, as slash commands."""

import asyncio
import base64
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import plugin, scripted
from rig.mcp import fake_server, prompt_server, with_servers
from seamline import SeamlineError
from seamline.dialogue import INJECT, Dialogue
from seamline.llm import Image, Text
from seamline.testing import calls
from seamline_plugins.tools.mcp.prompts import parse_arguments

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....IEND....").decode()
TRIP = {"city": True, "note": False}


@asynccontextmanager
async def chatting(*replies, **servers):
    """Yield the slash seam, a function that runs a command as a face does and returns its failure, and the model."""
    contexts = []
    face = plugin(contexts.append, *INJECT)
    harness, model = scripted(*replies, patch=with_servers(**servers), approve="all", plugins=[face])
    async with harness, contexts[-1].sessions.open() as session:
        dialogue = Dialogue(contexts[-1], session)

        async def enter(line):
            typed = contexts[-1].slash.parse(session, line)
            dialogue.run_command(typed.name, typed.argument) if typed else dialogue.send(line)
            await dialogue.rest()
            return dialogue.failure and dialogue.failure.message

        yield contexts[-1].slash, enter, model


@pytest.mark.parametrize("handshake", [False, True])
async def test_a_prompt_starts_a_turn_and_the_list_follows_the_server(pond_url, handshake):
    server = {"url": pond_url, "handshake": handshake}
    async with chatting(calls("pond__learn"), "done", "done", pond=server) as (slash, enter, model):
        assert slash.descriptions() == {"pond:survey": "Plan a survey. Takes: place [season]"}
        assert await enter("/pond:survey season=May") == (
            "/pond:survey needs a value for place. Usage: /pond:survey place [season]"
        )
        assert not await enter('/pond:survey "the old marsh"')
        async with asyncio.timeout(30):
            while "pond:learnt" not in slash.descriptions():
                await asyncio.sleep(0.01)
        await enter("/pond:learnt")
    assert [model.requests[n].messages[-1].text for n in (0, 2)] == ["Survey the old marsh in spring.", "New."]


async def test_all_pages_are_listed_and_a_bad_prompt_loses_only_itself(caplog):
    pages = [{"name": "help"}, {"name": "x", "arguments": [7]}, None], [{"name": "Fix it!", "description": "a\x1b[2J"}]
    async with chatting(**{"my server": prompt_server(*pages, pages=[[]])}) as (slash, enter, _):
        assert slash.descriptions() == {"my_server:help": "A prompt of my server.", "my_server:Fix_it_": r"a\x1b[2J"}
        with pytest.raises(SeamlineError, match='Did you mean "my_server:help"'):
            await enter("/my_server:halp")
    assert "That prompt is left out" in caplog.text


async def test_a_server_that_fails_to_list_its_prompts_keeps_its_tools():
    server = fake_server({"capabilities": {"prompts": {}}})
    async with chatting(calls("odd__echo"), "done", odd=server) as (_, enter, model):
        await enter("/tmp is full")
    assert model.results[0].text == "echo: "


async def test_several_messages_keep_their_order_roles_images_and_resources():
    parts = [
        ("user", {"type": "image", "mimeType": "image/png", "data": PNG}),
        ("user", {"type": "resource", "resource": {"uri": "x://notes", "text": "Grey."}}),
        ("assistant", {"type": "text", "text": "A heron."}),
        ("user", {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}),
    ]
    server = prompt_server([{"name": "p"}], messages=[{"role": role, "content": part} for role, part in parts])
    async with chatting("done", odd=server) as (_, enter, model):
        await enter("/odd:p")
    first, image, rest = model.requests[0].messages[-1].content
    assert (first, image) == (Text("[user]"), Image("image/png", PNG))
    assert rest.text.startswith("[Attached: x://notes]\n\nGrey.\n\n[assistant]\n\nA heron.\n\n[user]\n\n[Left out: 3")


@pytest.mark.parametrize(("messages", "said"), [([], "an empty prompt"), ([{"role": "system"}], "malformed")])
async def test_a_prompt_that_cannot_be_used_starts_no_turn(messages, said):
    async with chatting(odd=prompt_server([{"name": "p"}], messages=messages)) as (_, enter, model):
        assert said in await enter("/odd:p") and not model.requests


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("Oslo", {"city": "Oslo"}),
        ("'New York' don't  go\nby \"bus\"", {"city": "New York", "note": 'don\'t  go\nby "bus"'}),
        ('note="a b" New York', {"note": "a b", "city": "New York"}),
        ("city= x=1", {"city": "", "note": "x=1"}),
        (r'"C:\dir" C:\new', {"city": r"C:\dir", "note": r"C:\new"}),
        ('"cty=1" "open', {"city": "cty=1", "note": '"open'}),
    ],
)
def test_arguments_are_given_by_position_or_by_name(line, values):
    assert parse_arguments(line, TRIP) == values


@pytest.mark.parametrize(
    ("line", "said"),
    [("", "needs a value for city"), ("cty=a", "Write city="), ("city=a city=b", "twice"), ("city=a note=b c", '"c"')],
)
def test_a_mistake_in_the_arguments_is_named(line, said):
    with pytest.raises(ValueError, match=said):
        parse_arguments(line, TRIP)


@given(st.text("a \"'\\=\n"), st.text(), st.booleans())
def test_any_value_can_be_quoted(city, note, by_name):
    first, second = ('"' + each.replace("\\", "\\\\").replace('"', '\\"') + '"' for each in (city, note))
    line = f"note={second} city={first}" if by_name else f"{first} {second}"
    assert parse_arguments(line, TRIP) == {"city": city, "note": note}


@given(st.text("ab \\=\n").filter(str.strip))
def test_words_are_never_lost(line):
    assert parse_arguments(line, {"text": True}) == {"text": line.strip()}
