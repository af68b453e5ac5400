import pytest

from rig.pty_chat import Chat


@pytest.fixture
def start(box):
    """Starts `seamline` on a terminal, with just these arguments."""
    chats = []

    def start(*args, **more):
        chats.append(Chat(box, *args, **more))
        return chats[-1]

    yield start
    for chat in chats:
        chat.close()


@pytest.fixture
def chat(start, model):
    """Starts a chat with the scripted model, and waits until it is ready."""
    one_agent = "--set", "tool-subagent.agents=[spawn]"  # Looking for the agent CLIs takes a process for each.
    return lambda *args, **more: start(*model.flags, *one_agent, *args, **more).wait_idle()


@pytest.fixture
def said(model):
    """What the user has said, as the model was last shown it."""
    return lambda: [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "user"]


@pytest.fixture
def plugin(box):
    """The flags that add a plugin with this source."""

    def add(source):
        box.write("mine.py", source)
        return "--patch", str(box.write("mine.yaml", "plugins: [{id: mine, name: ./mine.py}]"))

    return add
