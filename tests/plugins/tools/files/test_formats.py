"""Files that are not plain UTF-8: other encodings, notebooks and PDFs."""

import io
import json

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from rig.agent import play, use
from rig.undo import edit, write
from rig.worlds import world  # noqa: F401
from seamline.diffs import diff
from seamline.testing import calls
from seamline.tools import ToolError
from seamline_plugins.tools.files.notebook import Notebook
from seamline_plugins.tools.files.replace import Edit, replace_text


def read(path, **more):
    return calls("read", path=path, **more)


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
async def test_a_file_with_a_byte_order_mark_keeps_its_encoding(box, codec):
    file = box.write("f", "\ufeff\u0a05 一\r\nb 😀\r\n".encode(codec))
    page, _ = await play(read("f", offset=2), edit("f", "b 😀", "größe\nc"))
    assert page.text == "b 😀\n" and file.read_bytes() == "\ufeff\u0a05 一\r\ngröße\r\nc\r\n".encode(codec)
    *_, written = await play(read("f", limit=1), read("f", offset=2), edit("f", "c", "d"), write("f", "né\n"))
    assert file.read_bytes() == "\ufeffné\r\n".encode(codec) and codec[:6].upper() in written.text


def test_a_change_to_utf16_is_shown_as_text():
    assert diff("a\n".encode("utf-16"), "b\n".encode("utf-16")) == ["@@ line 1", "-a", "+b"]


@pytest.mark.parametrize("damage", [b"x", b"\x00\xd8a\x00"])
async def test_damaged_utf16_is_read_and_never_changed(box, damage):
    file = box.write("f", content := "\ufeffone\n".encode("utf-16-le") + damage)
    shown, *changes = await play(read("f"), edit("f", "one", "two"), write("f", "two"))
    assert shown.text.startswith("one\n\ufffd") and file.read_bytes() == content
    assert all("not valid in that encoding" in each.text for each in changes)


@pytest.mark.parametrize("codec", ["shift-jis", "gbk", "big5", "gb18030", "iso-2022-jp"])
@given(
    text=st.text("表能功十中aA\\0 \n", max_size=8), old=st.text("aA\\0=F \n", min_size=1, max_size=2), all=st.booleans()
)
def test_an_ascii_edit_damages_no_character_of_a_legacy_file(codec, text, old, all):
    text = f"十中{text}" + "\u00c0" * (codec == "gb18030")
    try:
        edited = replace_text(text.encode(codec), Edit("f", old, "!", all)).content.decode(codec)
    except ToolError:
        return
    assert [each for each in edited if not each.isascii()] == [each for each in text if not each.isascii()]


PLOT = {"output_type": "display_data", "data": {"image/png": "iVBOR" * 5000, "text/plain": ["<Figure>"]}}
NOTEBOOK = {
    "cells": [
        {"cell_type": "markdown", "source": ["# Café\n", f"![a](data:image/png;base64,{'AAAA' * 500}) end"]},
        {"cell_type": "code", "outputs": [PLOT], "source": ['name = "heron"\n', "if name:\n", "\tdraw(1)"]},
        {
            "cell_type": "code",
            "outputs": [
                {"output_type": "stream", "text": ["10%\r100%\n", "heron\n"]},
                {"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m: 1"]},
            ],
            "source": "print(name)",
        },
    ],
    "metadata": {"kernelspec": {"name": "python3"}, "big": 1.50},
    "nbformat": 4,
}
VIEW = """\
[Cell 1: markdown]
# Café
![a](data:image/png;base64,...) end
[Cell 2: code]
name = "heron"
if name:
\tdraw(1)
[Output]
<Figure>
[Not shown: image/png]
[Cell 3: code]
print(name)
[Output]
100%
heron
KeyError: 1
"""
SAVED = json.dumps(NOTEBOOK, indent=1, ensure_ascii=False).replace("1.5", "1.50").replace("\n", "\r\n")


async def test_a_notebook_is_read_as_cells_and_is_not_overwritten(box):
    file = box.write("a.ipynb", SAVED.encode())
    whole, page, refused = await play(read("a.ipynb"), read("a.ipynb", offset=5, limit=1), write("a.ipynb", VIEW))
    assert (whole.text, page.text) == (VIEW, 'name = "heron"\n[There is more. Go on with offset=6.]')
    assert "Use edit" in refused.text and file.read_bytes() == SAVED.encode()


@pytest.mark.parametrize(
    ("old", "new", "raw_old", "raw_new"),
    [
        ("heron", "egret", r"\"heron\"", r"\"egret\""),
        ("    draw(1)\n", '    draw(1)\n    f("\\")\n', r'draw(1)"', 'draw(1)\\n",\r\n    ' + r'"\tf(\"\\\")"'),
        ("print(name)", "a\nb", "print(name)", r"a\nb"),
        (") end", ") fin é", ") end", ") fin é"),
        ('"name": "python3"', '"name": "julia"', "python3", "julia"),
    ],
    ids=["also in an output", "new line", "one string", "after data", "metadata"],
)
async def test_an_edit_of_a_notebook_changes_only_that_text(box, old, new, raw_old, raw_new):
    file = box.write("a.ipynb", SAVED.encode())
    assert not (await use(edit("a.ipynb", old, new))).is_error
    assert file.read_bytes().decode() == SAVED.replace(raw_old, raw_new)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("name", "x", "lines 5, 6, 12"),
        ('"name": "python3"', "julia", "no longer be a valid notebook"),
        ("print(name)", "print(name)\n[Cell 4: code]\nx", "To add or remove a cell"),
        ("base64,...)", "x", "embedded data"),
        ("drew(1)", "x", "closest passage starts at line 7"),
    ],
)
def test_an_edit_that_would_damage_a_notebook_is_refused(old, new, said):
    with pytest.raises(ToolError, match=said):
        Notebook(SAVED.encode()).edit(Edit("a.ipynb", old, new))


@pytest.mark.parametrize(("old", "new"), [("data", "df"), ('"outputs"', '"results"'), ("KeyError", "x"), ("code", "x")])
async def test_a_word_that_no_cell_has_is_not_replaced_in_the_notebooks_json(box, old, new):
    file = box.write("a.ipynb", SAVED.replace("data:image", "image").encode())
    before = file.read_bytes()
    result = await use(calls("edit", path="a.ipynb", old=old, new=new, replace_all=True))
    assert result.is_error and file.read_bytes() == before


sources = st.text('ab\n"\\é\u2028]', max_size=6)


@given(st.lists(sources, min_size=1, max_size=3), sources, st.sampled_from([None, 1]), st.booleans())
def test_replace_all_in_a_notebook_is_replace_in_each_source(texts, new, indent, escapes):
    cells = [{"source": [text, "Z"], "cell_type": "raw", "metadata": {"source": "Z"}} for text in texts]
    content = json.dumps({"metadata": {"cells": []}, "cells": cells}, indent=indent, ensure_ascii=escapes).encode()
    edited = json.loads(Notebook(content).edit(Edit("a.ipynb", "Z", new, everywhere=True)).content)["cells"]
    assert ["".join(cell.pop("source")) for cell in edited] == [text + new for text in texts]
    assert edited == [{"cell_type": "raw", "metadata": {"source": "Z"}}] * len(texts)


async def test_a_broken_notebook_is_ordinary_text(box):
    file = box.write("a.ipynb", '<<<<<<<\n{"cells": []}')
    before, _, after = await play(read("a.ipynb"), edit("a.ipynb", "<<<<<<<\n", ""), read("a.ipynb"))
    assert before.text.startswith("<<<") and file.read_text() == '{"cells": []}' and "no cells" in after.text


def pdf(*texts, password=None):
    writer, out = pypdf.PdfWriter(), io.BytesIO()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for text in texts:
        page, stream = writer.add_blank_page(200, 100), DecodedStreamObject()
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F1"): font})
        stream.set_data(f"BT /F1 12 Tf 20 50 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(out)
    return out.getvalue()


async def test_a_pdf_is_read_as_pages_of_text_and_is_never_changed(box, world):  # noqa: F811
    file = box.write("a.pdf", content := pdf("Herons wade", "", "slowly", password=""))
    steps = read("a.pdf"), read("a.pdf", offset=5), edit("a.pdf", "PDF", "x"), write("a.pdf", "x")
    whole, last, *changes = await play(*steps, **world)
    assert whole.text.startswith("[Page 1 of 3]\nHerons wade\n[Page 2 of 3]\n[This page has no text.")
    assert last.text == "[Page 3 of 3]\nslowly\n"
    assert all("a PDF" in each.text for each in changes) and file.read_bytes() == content


@pytest.mark.long
@pytest.mark.parametrize(
    ("content", "said"),
    [(pdf("a", password="secret"), "needs a password"), (pdf("", ""), "2 pages with no text"), (b"%PDF-1", "damaged")],
    ids=["password", "scan", "damaged"],
)
async def test_a_pdf_without_readable_text_gets_a_reason(box, content, said):
    box.write("a.pdf", content)
    result = await use(read("a.pdf"))
    assert result.is_error and said in result.text


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [("MAX_SECONDS", 0.001, "takes more than"), ("MAX_CHARACTERS", 100, "a\n[The later pages were not read: it has")],
)
async def test_a_pdf_past_a_limit_gives_what_was_read(box, monkeypatch, limit, value, said):
    monkeypatch.setattr(f"seamline_plugins.tools.files.pdf.{limit}", value)
    box.write("a.pdf", pdf(*["a" * 60] * 3))
    assert said in (await use(read("a.pdf"))).text
