"""The web app in real Chromium."""

import json

import pytest

from rig.browser import HOSTILE, PHONE, Tab, in_a_browser
from rig.mcp import prompt_server, with_servers
from rig.server import calls, chat, fails, says
from rig.web import WebServer, echo_model, prompt_guard

pytestmark = [pytest.mark.long, pytest.mark.needs("chromium")]

AS_SHOWN = r"<script>alert(1)</script><img src=x onerror=alert(2)>[/bold]\x1b[2J\u202egpj.exe"


def replies(tab):
    return [text.strip() for text in tab[".step .markdown"].all_inner_texts()]


def focused(tab):
    return tab.page.evaluate("(({id, title, textContent}) => id || title || textContent)(document.activeElement)")


def tab_to(tab, name, key="Tab"):
    for _ in range(40):
        tab.page.keyboard.press(key)
        if focused(tab) == name:
            return
    raise AssertionError(f"{key} never reached {name}")


@in_a_browser
def test_a_reload_a_sleep_and_a_cut_stream_in_mid_turn_lose_and_repeat_nothing(box, model, browser):
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange", {bubbles: true}));
    }"""
    with WebServer(box, *echo_model(box)) as served, Tab(browser, served) as tab:
        tab.send("**one** wait:a two wait:b three wait:c four")
        tab.sees("one", ".step strong")
        tab["#input"].fill("A draft")
        assert "token" not in tab.page.url

        tab.page.reload()
        tab.sees("one", ".step strong")
        assert tab["#input"].input_value() == "A draft" and tab["#stop"].is_visible()

        seq = served.get(session := f"sessions/{tab.page.url.partition('#')[2]}")["seq"]
        tab.page.evaluate(set_hidden, True)
        box.write("a", "")
        served.until(session, "assistant/chunk", seq)
        tab.page.evaluate(set_hidden, False)
        tab.sees("one two", ".step")

        tab.page.route("**/events", lambda route: route.abort())
        tab.page.evaluate("window.stop()")
        tab["#offline"].wait_for()
        box.write("b", "")
        tab.page.unroute("**/events")
        tab.sees("one two three", ".step")
        tab["#offline"].wait_for(state="hidden")

        box.write("c", "")
        tab["#stop"].wait_for(state="hidden")
        tab.sees("four", ".step")
        assert replies(tab) == ["one two three four"] and tab[".user"].count() == 1


@in_a_browser
def test_an_approval_outlasts_a_reload_and_all_of_a_turn_can_be_done_by_keyboard(box, model, browser):
    box.write("a.txt", "one\n")
    model.script(
        calls("bash", command="touch made"),
        calls("ask_user", question="Which colour?", choices=["red", "blue"]),
        calls("read", path="a.txt"),
        calls("edit", path="a.txt", old="one", new="two"),
        calls("display", title="Sizes", table=[["File", "Bytes"], ["a.txt", 4]]),
        says("All done."),
    )
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab:
        keyboard = tab.page.keyboard
        tab.sees("test-model", "#status")
        keyboard.type("Go\n")
        tab.sees("touch made", "#questions")
        tab.page.reload()
        tab.sees("touch made", "#questions")
        keyboard.type("yes\n")  # Typing is a message, and never an answer.
        tab.sees("yes", "#queue")
        assert not (box.work / "made").exists()
        tab_to(tab, "Allow once", "Shift+Tab")
        keyboard.press("Enter")

        tab.sees("Which colour?", "#questions")
        assert (box.work / "made").exists() and focused(tab) == "input"
        tab_to(tab, "blue", "Shift+Tab")
        keyboard.press("Tab")
        keyboard.type("Green\n")
        tab.sees("All done.")
        assert "The user answered: Green" in str(model.requests[2])
        assert tab[".change .removed, .change .added"].all_inner_texts() == ["-one", "+two"]
        assert tab["#displays td"].all_inner_texts() == ["a.txt", "4"]

        tab_to(tab, "Displays")
        keyboard.press("ArrowLeft")
        tab.sees("Shown to the user.", "#request")
        tab[".tool summary"].nth(2).press("Enter")
        tab.sees("one", ".tool .body")


@in_a_browser
def test_hostile_text_is_text_wherever_it_is_shown(box, model, browser):
    box.write("<b>evil.txt", HOSTILE)
    links = "\n\n[a](javascript:alert(3)) ![b](https://elsewhere.example/b.png)"
    model.script(
        calls("read", path="<b>evil.txt"),
        calls("write", path="<b>copy.txt", content=HOSTILE),
        calls("display", title=HOSTILE, table=[[HOSTILE], [HOSTILE]]),
        calls("display", markdown=HOSTILE + links),
        calls("display", diff=f"+{HOSTILE}"),
        calls("<b>tool", raw=HOSTILE),
        calls("ask_user", question=HOSTILE, choices=[HOSTILE]),
        calls("bash", command=f"echo {HOSTILE}"),
        chat({"reasoning_content": HOSTILE, "content": HOSTILE + links}, "stop"),
        fails(400, HOSTILE),
    )
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab:
        tab.send(HOSTILE)
        tab.press(AS_SHOWN)
        tab.sees(f"echo {AS_SHOWN}", "#questions")
        tab.press("No")
        tab.sees("[image: b]", ".step .markdown")
        tab["#stop"].wait_for(state="hidden")
        tab.send("Again")
        tab.sees("BAD_REQUEST")
        tab[".step > button"].last.click()
        tab.sees("Save as JSON", "#request")
        for _ in range(2):  # What opens holds more to open.
            tab.page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
            tab.page.evaluate("new Promise(done => setTimeout(done))")

        for place in (".user", ".tool .body", ".change", ".reasoning", ".step .markdown", "#request", "#sessions"):
            tab[place].get_by_text(AS_SHOWN).first.wait_for(state="attached")
        tab["#displays .markdown"].get_by_text(AS_SHOWN).wait_for(state="attached")
        assert not tab["body :is(script, b, img:not([src='/app/icon.svg']), a[href^=java])"].count()
        assert not {"\x1b", "\u202e"} & set(tab["body"].text_content() + tab.page.title())
        refusal = tab.page.evaluate(
            "() => { try { document.body.innerHTML = '' } catch (error) { return error.name } }"
        )
        assert refusal == "TypeError"
        tab.errors[:] = [each for each in tab.errors if "Trusted" not in each]


@in_a_browser
def test_the_message_box_sends_only_on_enter_and_loses_nothing(box, model, browser):
    pasted = "\n".join(f"line {number}" for number in range(200))
    with WebServer(box, *echo_model(box)) as served, Tab(browser, served) as tab:
        box_, keyboard = tab["#input"], tab.page.keyboard
        box_.focus()
        keyboard.insert_text(pasted)
        keyboard.press("Shift+Enter")
        box_.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
        box_.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
        assert box_.input_value() == pasted + "\n" and not box.logs()

        tab.send("/compat")
        tab.sees('Did you mean "compact"?', "#problem")
        assert box_.input_value() == "/compat"
        box_.fill("/un")
        tab.sees("Take back the file changes", "#commands")
        keyboard.press("Tab")
        assert box_.input_value() == "/undo "

        tab.send("/etc/hosts wait:ever")
        tab.sees("/etc/hosts", ".step")
        for text in ("First thought", "Second thought"):
            tab.send(text)
            tab.sees(text, "#queue")
        tab.press("Withdraw")
        tab["#queue"].get_by_text("First thought").wait_for(state="detached")
        tab.page.wait_for_function("() => document.getElementById('input').value")
        keyboard.press("Escape")
        tab.sees("Stopped.")
        tab.page.wait_for_function("() => document.getElementById('input').value.startsWith('Second')")
        assert box_.input_value() == "Second thought\n\nFirst thought"
        tab.page.reload()
        tab.sees("/etc/hosts", ".step")  # What was said before the stop.


@in_a_browser
def test_the_seam_map_shows_a_rows_settings_and_the_model_can_be_switched(box, model, browser):
    lab = {
        "base_url": model.url,
        "api_key": "sk-a-secret-key",
        "models": {"big-1.5": {"cost": {"input": 1e5, "output": 0}}},
    }
    box.write("mine.yaml", f"plugins:\n  - id: openai-chat\n    config: {json.dumps({'routes': {'lab': lab}})}\n")
    flags = "--patch", "mine.yaml", "--model", "lab/small"
    seams = box.dump("--profile", "web", *flags)["seams"]
    with WebServer(box, *flags) as served, Tab(browser, served) as tab:
        tab.press("openai-chat")
        assert tab[".seam"].all_inner_texts() == list(seams)
        changed = [row.split("\t") for row in tab["#row .changed"].all_inner_texts()]
        assert ["routes.lab.base_url", model.url, "mine.yaml:3"] in changed
        assert ["routes.lab.models.big-1.5.cost.input", "100000", "mine.yaml:3"] in changed
        assert "sk-a-secret-key" not in tab.page.content() + str(served.get("config"))
        band = tab["[data-seam=subagents] .providers"]
        band.get_by_text("more").click()
        assert band.locator("button").all_inner_texts() == [each["id"] for each in seams["subagents"]["providers"]]
        assert band.locator("path").count() == len(seams["subagents"]["providers"])

        tab.press("lab/small")
        tab["#model-name"].fill("openai/gpt-5")
        tab["#model-name"].press("Enter")
        tab.sees("cannot be used yet", "#models")
        tab["#model-name"].fill("big")
        tab.press("lab/big-1.5")
        tab.sees("lab/big-1.5", "#status")
        with tab.page.expect_response(lambda response: response.request.method == "PATCH"):
            tab["#thinking"].select_option("high")
        tab.send("Hello")
        tab.sees("$1.00", "#status")
        assert (model.requests[0]["model"], model.requests[0]["reasoning_effort"]) == ("big-1.5", "high")

        tab[".step > button"].click()
        with tab.page.expect_download() as saving:
            tab.press("Save as JSON")
        assert json.loads(saving.value.path().read_text())["system"] == model.requests[0]["messages"][0]["content"]


@in_a_browser
def test_a_long_session_opens_at_its_end_and_the_rest_comes_on_request(box, model, browser):
    with WebServer(box, *echo_model(box)) as served:
        session, seq = served.new(), 0
        for number in range(30):
            served.post(f"{session}/messages", text=f"number {number}")
            seq = served.until(session, after=seq)[-1]["seq"]
        served.until(served.new("Another"))
        with Tab(browser, served) as tab:
            tab.page.get_by_role("link", name="number 0").click()
            tab.sees("number 29", ".step")
            assert tab[".user"].count() == 25
            assert tab["#scroller"].evaluate("it => it.scrollTop > 0")
            tab.press("Show earlier messages")
            tab.sees("number 0", ".step")
            assert replies(tab) == [f"number {number}" for number in range(30)] and tab["#earlier"].is_hidden()

            tab.press("Fork this session")
            tab.page.wait_for_url(lambda url: not url.endswith(session.partition("/")[2]))
            tab.page.get_by_role("link", name="Another").click()
            tab.sees("Another", ".step")
            assert replies(tab) == ["Another"] and len(box.logs()) == 3


@in_a_browser
def test_on_a_phone_nothing_overflows_and_the_panes_are_drawers(box, model, browser):
    model.script(says(f"```\n{'wide ' * 100}\n```\n\n{'w' * 300}\n\n| {'a | ' * 40}\n|{'-|' * 40}"))
    brightness = "() => Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    with WebServer(box, *model.flags) as served, Tab(browser, served, color_scheme="dark", **PHONE) as tab:
        assert tab["#sessions"].is_hidden() and tab["#panel"].is_hidden()
        tab.send("Hello")
        assert tab["#input"].input_value() == "Hello\n"
        tab["#send"].tap()
        tab[".step table"].wait_for()
        for place in ("html", "#scroller", "#status"):
            assert tab[place].evaluate("it => it.scrollWidth <= it.clientWidth"), place

        tab[".step > button"].tap()
        tab.sees("Save as JSON", "#request")
        tab.press("Close the panel")
        tab.press("Sessions")
        assert tab.page.evaluate(brightness) < 50
        tab.press("Light or dark")
        tab.page.get_by_role("link", name="New session").tap()
        tab["#welcome"].wait_for()
        assert tab["#sessions"].is_hidden()
        tab.page.reload()
        assert tab.page.evaluate(brightness) > 200


@in_a_browser
def test_after_a_crash_and_a_new_token_the_page_keeps_its_place_and_what_was_queued(box, model, browser):
    model.script(calls("bash", command="true"))
    with WebServer(box, *model.flags) as first, Tab(browser, first) as tab:
        same_port = "--set", f"server.port={first.url.rpartition(':')[2]}"
        tab.send("Go")
        tab.sees("Allow once", "#questions")
        tab.send("Queued")
        tab.sees("Queued", "#queue")
        first.process.kill()
        first.process.wait(20)
        with WebServer(box, *same_port, *model.flags):
            tab.sees("This turn was cut off")
            assert tab["#input"].input_value() == "Queued" and not tab["[data-state=running], .question"].count()
        with WebServer(box, *same_port, *model.flags, token=None) as third:
            tab["#token input"].fill(third.token)
            with tab.page.expect_navigation():
                tab["#token input"].press("Enter")
            tab.sees("Go", ".user")
            tab.page.goto(f"{first.url}/?token={first.token}")  # An old link.
            tab.sees("test-model", "#status")


@in_a_browser
def test_the_page_says_what_stands_in_the_way_and_where_a_session_works(box, model, browser):
    box.run(*model.flags, "From elsewhere")
    elsewhere, box.work = box.work, box.root / "here"
    box.work.mkdir()
    with WebServer(box, *prompt_guard(box)) as served, Tab(browser, served) as tab:
        tab.sees("openai/gpt-5.4 cannot be used yet: Set OPENAI_API_KEY", "#refusal")
        tab.send("My secret")
        tab.press("Edit the message")
        assert tab["#input"].input_value() == "My secret" and tab["#folder"].is_hidden()
        tab["#sessions"].get_by_text(elsewhere.name).click()
        tab.sees(f"This session works in {elsewhere}", "#folder")
        assert tab["#refusal"].is_hidden()


@in_a_browser
def test_a_subagents_write_is_shown_for_approval_and_escape_closes_things_before_it_stops(box, model, browser):
    model.script(
        calls("subagent", agent="spawn", task="Write it"),
        calls("write", path="../out\u200bside.txt", content="The very content"),
    )
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab:
        tab.send("Go")
        tab.sees(r"out\u200bside.txt", "#questions")
        tab.sees("+The very content", "#questions .added")
        tab.sees("write", ".delegated")
        tab.press("agent-loop")
        tab["#input"].fill("/")
        for closed in ("#commands button", "#row"):
            tab.page.keyboard.press("Escape")
            tab[closed].first.wait_for(state="hidden")
        assert served.get("sessions")["sessions"][0]["is_asking"]
        tab.page.keyboard.press("Escape")
        tab.sees("Stopped.")


@in_a_browser
def test_tabs_that_open_in_the_background_leave_the_browsers_few_connections_free(box, model, browser):
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab:
        served.until(session := served.new("Hello"))
        for _ in range(6):
            other = tab.context.new_page()
            other.add_init_script('Object.defineProperty(document, "hidden", {value: true})')
            other.goto(f"{served.url}/#{session.partition('/')[2]}")
            other.locator(".user").wait_for()
        tab.send("Still there?")
        tab.sees("done", ".step")


@in_a_browser
def test_a_reply_that_outgrows_markdown_is_shown_whole_as_plain_text(box, model, browser):
    with WebServer(box, *echo_model(box)) as served, Tab(browser, served) as tab:
        tab.send(f"**start** wait:a {'😀' * 150_000} wait:b count:3000 end")
        tab.sees("start", ".step strong")
        for gate, words in (("a", "**start**"), ("b", "2999 end")):
            box.write(gate, "")
            tab[".piece"].get_by_text(words).wait_for(state="attached")
        numbers = " ".join(map(str, range(3000)))
        assert tab[".step .markdown"].text_content() == f"**start** {'😀' * 150_000} {numbers} end "


@in_a_browser
def test_an_mcp_servers_prompt_is_listed_and_starts_a_turn(box, model, browser):
    prompt = {"name": "Plan_trip", "description": "<b>Plan</b>", "arguments": [{"name": "city"}]}
    flags = "--patch", with_servers(my_odd=prompt_server([prompt]))
    with WebServer(box, *echo_model(box), *flags) as served, Tab(browser, served) as tab:
        tab["#input"].fill("/")
        tab["#input"].fill("/Pla")
        tab.sees("<b>Plan</b>", "#commands")
        tab.send("/my_odd:Plan_trip Oslo")
        tab.sees('{"city": "Oslo"}', ".user")
