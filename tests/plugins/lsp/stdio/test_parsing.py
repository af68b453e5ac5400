import io
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline.lsp import Document, Position
from seamline_plugins.lsp.stdio import protocol
from seamline_plugins.lsp.stdio.connection import encode_message, read_messages
from seamline_plugins.tools.lsp import find_position, split_lines

quick = settings(max_examples=40)
texts = st.text("ab é😀\x0c\u2028\r\n%#?:")


@quick
@given(st.lists(st.tuples(st.binary(), texts), max_size=4), st.integers(1, 50))
async def test_messages_survive_any_chunking_and_any_junk_between_them(parts, size):
    stream = io.BytesIO(
        b"".join(junk + encode_message({"method": text}) for junk, text in parts) + b"Content-Length: 9\r\n\r\n{"
    )

    async def read(_):
        return stream.read(size)

    assert [each["method"] async for each in read_messages(SimpleNamespace(read=read))] == [text for _, text in parts]


@quick
@given(texts)
def test_a_path_survives_being_a_uri(name):
    uri = protocol.path_to_uri(f"/{name}")
    assert uri.isascii() and " " not in uri and protocol.uri_to_path(uri) == f"/{name}"


@quick
@given(texts, texts)
def test_a_position_counts_lines_and_units_as_the_protocol_does(before, after):
    text = f"{before} name {after}"
    *above, start = before.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    position = find_position(split_lines(text), len(above) + 1, "name", 1)
    sent = protocol.position_params(Document("/a", text, ""), position)["position"]
    assert sent == {"line": len(above), "character": len(start) + start.count("😀") + 1}


@pytest.mark.parametrize(
    ("line", "symbol", "occurrence", "column"),
    [
        ("max(x)", "x", 1, 5),
        ("x = x + 1", "x", 2, 5),
        ("os.path.join(a)", "os.path.join", 1, 9),
        ("def join(a):", "def join(a)", 1, 5),
        ("a <> b", "<>", 1, 3),
    ],
)
def test_a_symbol_is_found_as_a_model_would_write_it(line, symbol, occurrence, column):
    assert find_position([line], 1, symbol, occurrence) == Position(1, column)
