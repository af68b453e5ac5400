"""Rewrites docs/images/chat.png from the real chat in a pseudo-terminal, with a scripted model. Needs Chromium."""

import html
import shutil
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from playwright.sync_api import sync_playwright

CHECKOUT = Path(__file__).parents[2]
sys.path.insert(0, str(CHECKOUT / "tests"))

from rig.box import Box  # noqa: E402
from rig.pty_chat import Chat  # noqa: E402
from rig.server import Model, parallel_calls, says, sse  # noqa: E402

PICTURE = CHECKOUT / "docs/images/chat.png"
SIZE = 96, 44
COLOURS = {"red": "#f47067", "green": "#6bc46d", "brown": "#daaa3f", "blue": "#6cb6ff", "magenta": "#dcbdfb"}
COLOURS |= {"cyan": "#56d4dd", "default": "#d5dde5"}
STYLE = """
body { margin: 0; }
main { display: inline-block; padding: 14px 20px 18px; border-radius: 10px; background: #171b22; }
nav i { display: inline-block; width: 12px; height: 12px; margin-right: 8px; border-radius: 6px; background: #39414d; }
pre { margin: 0; font: 14px/19px "JetBrains Mono", "DejaVu Sans Mono", monospace; font-variant-ligatures: none; }
pre b { display: inline-block; width: 1ch; font-weight: inherit; }
"""

SOURCE = '''\
import time


def fetch(client, url, tries=4):
    """Get a page. A busy server is asked again."""
    for attempt in range(tries):
        reply = client.get(url)
        if reply.status != 503:
            return reply
        time.sleep(1)
    raise TimeoutError(url)
'''
TESTS = """\
from unittest import TestCase, mock

from fetch import fetch


class Fetching(TestCase):
    def test_it_backs_off(self):
        client = mock.Mock(**{"get.return_value.status": 503})
        with mock.patch("time.sleep") as sleep, self.assertRaises(TimeoutError):
            fetch(client, "/")
        self.assertEqual([call.args[0] for call in sleep.mock_calls], [1, 2, 4, 8])
"""
PROFILE = """\
plugins:
  - id: openai-chat
    config:
      routes:
        demo:
          base_url: {url}
          models: {{scripted: {{context_window: 256000, cost: {{input: 0.4, output: 1.6}}}}}}
  - id: agent-loop
    config: {{model: demo/scripted}}
"""
ANSWER = """\
`fetch` now **doubles its wait** after each 503, and the test passes.

| Try | Waited before | Waits now |
|---|---|---|
| 1 | 1 s | 1 s |
| 4 | 1 s | 8 s |

With many clients, add jitter too, so that they do not all come back at once:

```python
time.sleep(min(2**attempt, 30) * random.uniform(0.5, 1))
```
"""


def with_usage(reply, tokens):
    usage = sse({"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 140}})
    return reply | {"body": reply["body"].replace("data: [DONE]\n\n", usage["body"])}


def run_conversation(box, model):
    box.work = box.home / "crawler"
    box.write("fetch.py", SOURCE)
    box.write("test_fetch.py", TESTS)
    box.write("../.seamline/config.yaml", PROFILE.format(url=model.url))
    edit = {"path": "fetch.py", "old": "time.sleep(1)", "new": "time.sleep(min(2**attempt, 30))"}
    replies = [
        parallel_calls(("read", {"path": "fetch.py"}), ("read", {"path": "test_fetch.py"})),
        parallel_calls(("edit", edit)),
        parallel_calls(("bash", {"command": "python3 -m unittest -q 2>&1 | tail -1"})),
        says(ANSWER),
    ]
    model.script(*(with_usage(reply, 9400 + 900 * step) for step, reply in enumerate(replies)))
    chat = Chat(box, size=SIZE).wait_idle()
    chat.send("The retries in @fetch.py hammer the server. Make them back off.")
    chat.asks("Yes, once").send("y").sees("random.uniform").wait_idle()
    return chat.type("Add the jitter, and a test for it")


def as_html(screen):
    rows = []
    for y in range(max(y for y in range(screen.lines) if screen.text_of(y)) + 1):
        cells = [screen.buffer[y][x] for x in range(screen.columns)]
        if y == screen.cursor.y:
            cells[screen.cursor.x] = cells[screen.cursor.x]._replace(data="▏")
        runs = groupby(cells, key=cell_style)
        rows.append("".join(f'<span style="{style}">{"".join(map(cell_html, run))}</span>' for style, run in runs))
    lines = "\n".join(rows)
    return f"<style>{STYLE}</style><main><nav><i></i><i></i><i></i></nav><pre>{lines}</pre></main>"


def cell_style(cell):
    marks = {"font-weight:700": cell.bold, "font-style:italic": cell.italics, "opacity:.58": cell.blink}
    marks["text-decoration:underline"] = cell.underscore
    colour = COLOURS.get(cell.fg.removeprefix("bright"), COLOURS["default"])
    return ";".join([f"color:{colour}", *(mark for mark, is_set in marks.items() if is_set)])


def cell_html(cell):
    """Return a cell's HTML. A character from a fallback font is boxed, so that it still takes one cell."""
    return html.escape(cell.data) if cell.data.isascii() else f"<b>{cell.data}</b>"


def save_screenshot(screen, path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(as_html(screen))
        page.locator("main").screenshot(path=path, omit_background=True)


def main():
    with tempfile.TemporaryDirectory() as folder, Model() as model:
        chat = run_conversation(Box(Path(folder).resolve()), model)
        try:
            save_screenshot(chat.screen, PICTURE)
        finally:
            chat.kill().finish()


if __name__ == "__main__":
    main()
