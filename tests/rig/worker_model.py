"""A model plugin for workers. It keeps no state, so any worker can continue a turn.

Each line of the latest "do" message is one step. `rig.fleet.do` builds such a message.
"""

import asyncio
import json
import os

from seamline import hookimpl
from seamline.llm import Capabilities, Finish, TextDelta, ToolCallDelta, Usage

inject = ["llm"]


class WorkerModel:
    def capabilities(self, route, model):
        return Capabilities(options=["schema"], thinking=("low", "high"))

    async def stream(self, request):
        messages = list(request.messages)
        starts = [at for at, each in enumerate(messages) if each.role == "user" and each.text.startswith("do\n")]
        since = messages[starts[-1] :] if starts else []
        steps = since[0].text.split("\n")[1:] if since else []
        done = sum(each.role == "assistant" for each in since)
        kind, _, rest = (steps[done] if done < len(steps) else "say Done.").partition(" ")
        if kind == "say":
            seen = {"TOOLS": " ".join(tool.name for tool in request.tools), "THINKING": str(request.thinking)}
            seen |= {"LAST": messages[-1].text, "ALL": "|".join(each.text for each in messages)}
            seen |= {"PID": str(os.getpid()), "LONG": "Long. " * 400}
            for word in rest.split(" "):
                while word.startswith("wait:") and not os.path.exists(word[5:]):
                    await asyncio.sleep(0.02)
                yield TextDelta("" if word.startswith("wait:") else seen.get(word, word) + " ")
        elif kind == "die":
            os.kill(os.getpid(), 9)
        else:
            for word in "I", " will", " see", " to", " it.":
                yield TextDelta(word)
                await asyncio.sleep(0.02)
            name, input = ("bash", json.dumps({"command": rest})) if kind == "run" else (kind, rest)
            yield ToolCallDelta(name=name, arguments=input)
        yield Usage(input=10, output=5, cost=0.01)
        yield Finish("stop" if kind == "say" else "tool-calls")


@hookimpl
def apply(ctx):
    ctx.llm.register(["steps"], WorkerModel())
