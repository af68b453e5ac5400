"""Extracts the text of a PDF. The parser runs in its own process, since a small PDF can take any time and memory."""

import asyncio
import sys
from contextlib import suppress
from importlib import util
from pathlib import Path

from seamline.text import counted, from_json, one_line, well_formed
from seamline.tools import ToolError

MAX_SECONDS = 60
MAX_CHARACTERS = 10_000_000
_OTHER_WAY = "Try a command such as pdftotext."


def is_pdf(path: str, start: bytes) -> bool:
    return start.startswith(b"%PDF-") or (path.lower().endswith(".pdf") and b"%PDF-" in start[:1024])


async def pdf_text(name: str, content: bytes) -> str:
    """Return the text of each page under a heading. If a limit is reached, return the pages before it and a note."""
    count, pages, problem = await _extract(content)
    if problem == "password":
        raise ToolError(f"{name} is a PDF that needs a password. Ask the user for a copy without one.")
    if not any(pages):
        if problem:
            raise ToolError(f"{name} is a PDF that cannot be read: {problem}. {_OTHER_WAY}")
        advice = "It may be a scan. Convert its pages to images with a command such as pdftoppm, and read those."
        raise ToolError(f"{name} is a PDF of {counted(count, 'page')} with no text. {advice}")
    texts = (page or "[This page has no text. It may be a scan.]" for page in pages)
    text = "".join(f"[Page {number} of {count}]\n{page}\n" for number, page in enumerate(texts, 1))
    return text + f"[The later pages were not read: {problem}. {_OTHER_WAY}]\n" * bool(problem)


async def _extract(content: bytes) -> tuple[int, list[str], str]:
    """Return the number of pages, the text of those that were read, and why the rest were not."""
    if not ((pypdf := util.find_spec("pypdf")) and pypdf.origin):
        return 0, [], "the package pypdf is not installed"
    program = [sys.executable, "-I", str(Path(__file__).with_name("pdf_worker.py")), str(Path(pypdf.origin).parents[1])]
    pipe, count, pages, size = asyncio.subprocess.PIPE, 0, list[str](), 0
    process = await asyncio.create_subprocess_exec(
        *program, str(MAX_SECONDS), stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, limit=MAX_CHARACTERS
    )
    assert process.stdin and process.stdout
    try:
        async with asyncio.timeout(MAX_SECONDS):
            process.stdin.write(content)
            process.stdin.close()
            while size <= MAX_CHARACTERS and (line := await process.stdout.readline()):
                kind, value = from_json(line)
                if kind == "end":
                    return count, pages, one_line(value).rstrip(".")
                if kind == "count":
                    count = value
                else:
                    pages.append(well_formed(value).replace("\0", "").replace("\r", "\n").strip())
                    size += len(value)
        return count, pages, "it has too much text" if size > MAX_CHARACTERS else "the parser stopped"
    except TimeoutError:
        return count, pages, f"it takes more than {MAX_SECONDS} s"
    except ValueError:  # One page is over the limit.
        return count, pages, "it has too much text"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
