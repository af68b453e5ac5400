"""Runs `seamline --profile web` as a process, and calls its API."""

import json
import re

import httpx
from httpx_sse import connect_sse

TOKEN = "a-token-for-the-tests"
ECHO_MODEL = """
import asyncio, os
from seamline import hookimpl
from seamline.llm import Finish, TextDelta

inject = ["llm"]

class Echo:
    async def stream(self, request):
        for word in request.messages[-1].text.split(" "):
            while word.startswith("wait:") and not os.path.exists(word[5:]):
                await asyncio.sleep(0.01)
            for number in range(int(word[6:]) if word.startswith("count:") else 0):
                yield TextDelta(f"{number} ")
                await asyncio.sleep(0)
            if ":" not in word:
                yield TextDelta(f"{word} ")
        yield Finish("stop")

@hookimpl
def apply(ctx):
    ctx.llm.register(["echo"], Echo())
"""
PROMPT_GUARD = """
import asyncio, os, pathlib
from seamline import SeamlineError, hookimpl

async def guard(turn, next):
    text = turn.content[0].text
    while text == "slow" and not os.path.exists("pass"):
        pathlib.Path("checking").touch()
        await asyncio.sleep(0.01)
    if "secret" in text:
        raise SeamlineError("DENIED", "that is a secret.")
    return await next(turn)

@hookimpl
def apply(ctx):
    ctx.on("agent/turn", guard)
    ctx.on("agent/steer", guard)
"""


def prompt_guard(box):
    """Return flags for a guard that refuses prompts with "secret", and delays "slow" until the file `pass` exists."""
    box.write("prompt_guard.py", PROMPT_GUARD)
    return "--patch", box.write("prompt_guard.yaml", "plugins: [{name: ./prompt_guard.py}]")


def echo_model(box):
    """Return flags for a model that repeats each word. `wait:FILE` waits for a file, and `count:N` sends N chunks."""
    box.write("echo_model.py", ECHO_MODEL)
    return "--patch", box.write("echo_model.yaml", "plugins: [{name: ./echo_model.py}]"), "--model", "echo/m"


class WebServer:
    def __init__(self, box, *args, token=TOKEN):
        chosen = ["--set", f"server.token={token}"] if token else []
        self.process = box.fork("--profile", "web", "--set", "server.port=0", *chosen, *args)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.printed_url = line.split()[-1]
        self.url = re.match(r"http://[^/]+", self.printed_url)[0]
        self.token = token or self.printed_url.partition("token=")[2]
        self.client = httpx.Client(base_url=self.url, headers={"authorization": f"Bearer {self.token}"}, timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        if self.process.poll() is None:
            self.process.terminate()
        self.errors = self.process.communicate(timeout=20)[1]
        assert "Traceback" not in self.errors, self.errors

    def call(self, method, path, body=None, status=200):
        response = self.client.request(method, f"/api/{path}", json=body)
        assert response.status_code == status, response.text
        return response.json() if status < 400 else response.json()["error"]

    def get(self, path, status=200):
        return self.call("GET", path, status=status)

    def post(self, path, status=200, **body):
        return self.call("POST", path, body, status)

    def new(self, text=None, **body):
        """Create a session, and return its path in the API."""
        session = f"sessions/{self.post('sessions', 201, **body)['id']}"
        if text:
            self.post(f"{session}/messages", text=text)
        return session

    def frames(self, session, after=0):
        """Yield the kind and the data of each server-sent event."""
        headers = {"last-event-id": str(after)}
        with connect_sse(self.client, "GET", f"/api/{session}/events", headers=headers) as source:
            for frame in source.iter_sse():
                if frame.data:
                    yield frame.event, json.loads(frame.data)

    def until(self, session, type="turn/end", after=0):
        """Return the events that follow `after`, up to the first event of this type."""
        events, frames = [], self.frames(session, after)
        for kind, data in frames:
            events += [data] * (kind == "message")
            if kind == "message" and data["type"] == type:
                frames.close()
                return events
        raise AssertionError(f"the stream ended with no {type}")

    def state(self, session, condition):
        """Return the session's first state that meets the condition."""
        frames = self.frames(session)
        found = next(data for kind, data in frames if kind == "state" and condition(data))
        frames.close()
        return found
