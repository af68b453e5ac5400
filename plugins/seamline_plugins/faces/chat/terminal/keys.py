"""What the keys do, beyond prompt_toolkit's own Emacs keys."""

from typing import Protocol

from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from seamline_plugins.faces.chat.terminal.editor import Editor
from seamline_plugins.faces.chat.terminal.keyboard import LONE_ESCAPE


class Actions(Protocol):
    def submit(self, text: str) -> None: ...

    def interrupt(self) -> bool:
        """Whether there was anything to interrupt."""

    def withdraw(self) -> bool:
        """Whether there was a queued message to take back."""

    def quit(self) -> None: ...


def bindings(editor: Editor, actions: Actions) -> KeyBindings:
    keys, draft = KeyBindings(), editor.draft
    in_menu = Condition(lambda: editor.menu is not None)
    has_warned = False

    @keys.add("enter", filter=~in_menu)
    def send(event: KeyPressEvent) -> None:
        if draft.complete_state and draft.complete_state.current_completion:
            draft.complete_state = None
        elif draft.document.char_before_cursor == "\\" and draft.document.is_cursor_at_the_end_of_line:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif draft.text.strip():
            actions.submit(editor.take_draft())

    @keys.add("enter", filter=in_menu)
    def confirm(event: KeyPressEvent) -> None:
        editor.confirm()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def new_line(event: KeyPressEvent) -> None:
        editor.buffer.insert_text("\n")

    @keys.add("tab", filter=~in_menu)
    def complete(event: KeyPressEvent) -> None:
        if not draft.complete_state:
            draft.start_completion(select_first=True)
        elif len(completions := draft.complete_state.completions) == 1:
            draft.apply_completion(completions[0])
        else:
            draft.complete_next()

    @keys.add("backspace", filter=~in_menu)
    def erase(event: KeyPressEvent) -> None:
        draft.delete_before_cursor()
        draft.start_completion()

    @keys.add("up", filter=~in_menu)
    def go_back(event: KeyPressEvent) -> None:
        if draft.text or not actions.withdraw():
            draft.auto_up()

    @keys.add("up", filter=in_menu)
    @keys.add("down", filter=in_menu)
    def choose(event: KeyPressEvent) -> None:
        editor.move(-1 if event.key_sequence[0].key == "up" else 1)

    @keys.add(LONE_ESCAPE)
    @keys.add("escape", LONE_ESCAPE)
    def escape(event: KeyPressEvent) -> None:
        if draft.complete_state and not editor.menu:
            draft.cancel_completion()
        else:
            actions.interrupt()

    @keys.add("c-c")
    def stop(event: KeyPressEvent) -> None:
        nonlocal has_warned
        if actions.interrupt():
            has_warned = False
        elif draft.text:
            draft.reset()  # Not into the history: it may be a key that was pasted by mistake.
            has_warned = False
        elif event.is_repeat and has_warned:
            actions.quit()
        else:
            editor.notice, has_warned = "Press Ctrl-C again to quit.", True

    @keys.add("c-d", filter=Condition(lambda: not editor.buffer.text))
    def end(event: KeyPressEvent) -> None:
        actions.quit()

    @keys.add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    return keys
