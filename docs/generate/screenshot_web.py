"""Rewrites docs/images/web.png from the real web app, with a scripted model. Needs `chromium` on the PATH.

Given a folder as its argument, the script captures more views, and saves all of them in that folder.
"""

import json
import sys
import tempfile
from itertools import count
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
sys.path.insert(0, str(CHECKOUT / "tests"))

from rig.box import Box  # noqa: E402
from rig.browser import PHONE, Tab, chromium  # noqa: E402
from rig.server import Model, sse  # noqa: E402
from rig.web import WebServer  # noqa: E402

CART = """
def total(items, discount=0):
    subtotal = sum(item.price * item.count for item in items)
    return int(subtotal * (1 - discount) * 100) / 100
"""
PROFILE = """
extends: web
plugins:
  - id: openai-chat
    config:
      routes:
        demo:
          base_url: URL
          models:
            scripted: {context_window: 128000, cost: {input: 1, output: 5}}
  - id: agent-loop
    config:
      model: demo/scripted
      max_steps: 40
"""
CAUSE = """The total is **cut off**, not rounded:

- `19.99 * 100` is `1998.999…` as a float, and
- `int()` drops the rest, which loses a cent."""
steps = count(1)


def reply(text, tool=None, **arguments):
    step = next(steps)
    call = {"index": 0, "id": f"call_{step}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    delta = {"content": text} | ({"tool_calls": [call]} if tool else {})
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if tool else "stop"}
    return sse({"choices": [choice], "usage": {"prompt_tokens": 2400 + 900 * step, "completion_tokens": 80}})


def main(box, model, browser, folder):
    box.work = box.work.rename(box.root / "shop")
    box.write("cart.py", CART)
    box.write("shop.yaml", PROFILE.replace("URL", model.url))
    with WebServer(box, "--patch", "shop.yaml") as served:
        for earlier in ("Explain how checkout works", "Add a type to each price", "Draft the release notes"):
            served.until(served.new(earlier))
        old, new = "int(subtotal * (1 - discount) * 100) / 100", "round(subtotal * (1 - discount), 2)"
        totals = [["Basket", "Before", "After"], ["One book", 19.98, 19.99], ["Three pens", 3.44, 3.45]]
        model.script(
            reply("I'll find where the total is worked out.", "grep", pattern="def total"),
            reply("", "read", path="cart.py"),
            reply(CAUSE, "edit", path="cart.py", old=old, new=new),
            reply("", "display", title="Totals, before and after", table=totals),
            reply("Now the tests.", "bash", command="python -m pytest tests/test_cart.py"),
        )
        with Tab(browser, served, viewport={"width": 1440, "height": 900}) as tab:
            if folder:
                tab.sees("demo/scripted", "#status")
                tab.page.screenshot(path=folder / "welcome.png")
            tab.send("Some totals are a cent too low. Find out why, and fix it.")
            tab.sees("Allow once", "#questions")
            tab.sees("asking", "#sessions")
            if folder:
                tab.page.screenshot(path=folder / "displays.png")
            tab.page.get_by_role("tab", name="Seams").click()
            tab.press("agent-loop")
            tab.page.screenshot(path=(folder or CHECKOUT / "docs/images") / "web.png", animations="disabled")
            if folder:
                save_more_views(browser, served, tab, folder)


def save_more_views(browser, served, tab, folder):
    tab["#theme"].click()
    tab[".step > button"].last.click()
    tab.sees("Save as JSON", "#request")
    tab[".tool summary"].nth(1).click()
    tab.page.screenshot(path=folder / "dark.png")
    with Tab(browser, served, tab.page.url.partition("#")[2], **PHONE) as phone:
        phone.sees("Now the tests.")
        phone.page.screenshot(path=folder / "phone.png")
        phone["main [data-toggles=panel]"].tap()
        phone.page.screenshot(path=folder / "phone-panel.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Model() as server, chromium() as program:
        main(Box(Path(root)), server, program, Path(sys.argv[1]) if sys.argv[1:] else None)
