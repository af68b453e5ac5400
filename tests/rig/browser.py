"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

DESK = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Or it draws every frame through an emulated GPU.
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser
        browser.close()


class Tab:
    """The web app in a browser profile of its own. It notes errors, and requests to anywhere else."""

    def __init__(self, browser, served, session="", **device):
        self.context = browser.new_context(**(DESK | device))
        self.context.set_default_timeout(20_000)
        self.page = self.context.new_page()
        self.mishaps = []
        self.page.on("pageerror", lambda error: self.mishaps.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.mishaps.append("a script opened a dialog"), dialog.dismiss()))
        self.page.on("console", lambda line: "Content Security" in line.text and self.mishaps.append(line.text))
        ours = (served.url, "data:", "blob:")
        self.page.on("request", lambda request: request.url.startswith(ours) or self.mishaps.append(request.url))
        self.page.goto(f"{served.url}/?token={served.token}#{session.removeprefix('sessions/')}")
        self["#map .seam-group"].first.wait_for(state="attached")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()
        assert not self.mishaps, self.mishaps

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def send(self, text):
        self["#input"].fill(text)
        self["#input"].press("Enter")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def sees(self, text, within="#log"):
        self[within].get_by_text(text).first.wait_for()
