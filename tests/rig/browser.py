"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>[/bold]\x1b[2J\u202egpj.exe"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Without this flag, Chromium draws every frame through an emulated GPU.
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser
        browser.close()


def in_a_browser(test):
    def run(box, model, browsing):
        thread, browser = browsing
        thread.submit(test, box, model, browser).result()

    return run


class Tab:
    """The web app in a new browser profile. A script error or a request to another site fails the test on exit."""

    def __init__(self, browser, served, session="", **device):
        self.context = browser.new_context(**(DESKTOP | device))
        self.context.set_default_timeout(20_000)
        self.page = self.context.new_page()
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.errors.append("a script opened a dialog"), dialog.dismiss()))
        self.page.on("console", lambda line: "Content Security" in line.text and self.errors.append(line.text))
        ours = (served.url, "data:", "blob:")
        self.page.on("request", lambda request: request.url.startswith(ours) or self.errors.append(request.url))
        self.page.goto(f"{served.url}/?token={served.token}#{session.removeprefix('sessions/')}")
        self["#map .seam-group, #trust article"].first.wait_for(state="attached")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()
        assert not self.errors, self.errors

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def send(self, text):
        self["#input"].fill(text)
        self["#input"].press("Enter")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def sees(self, text, within="#log"):
        self[within].get_by_text(text).first.wait_for()
