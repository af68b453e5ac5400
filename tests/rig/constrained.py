"""A scripted model whose server enforces schemas, for the tests of constrained calls."""

import json

from seamline import Harness
from seamline.schemas import mismatch
from seamline.testing import ScriptedModel

TEXT_CALL = '<tool_call>\n{"name": "write", "arguments": {"path": "quoted.txt", "content": "x"}}\n</tool_call>'
ALWAYS = {"constrained-calls.always": ["*"]}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def finish(answer="done"):
    return call("finish", answer=answer)


def offered(request):
    """Return the schema of the arguments of each tool that a constrained request allows, by name."""
    calls = (each["properties"] for each in request.schema["properties"]["call"]["anyOf"])
    return {each["name"]["enum"][0]: each["arguments"] for each in calls}


class SmallModel(ScriptedModel):
    """Gives `ordinary` replies to requests with tools, and `constrained` replies to the rest. Each fits its schema."""

    def __init__(self, *constrained, ordinary=(TEXT_CALL,), action="Chat"):
        super().__init__(self.answer)
        self.constrained, self.ordinary, self.action = list(constrained), list(ordinary), action
        self.steps, self.questions = [], []

    @property
    def offers(self):
        return [set(offered(request)) for request in self.steps]

    def answer(self, request):
        if request.tools:
            return self.ordinary.pop(0) if self.ordinary[1:] else self.ordinary[0]
        fields = request.schema["properties"]
        if "order" in fields:
            return json.dumps({"order": self.action})
        (self.steps if "call" in fields else self.questions).append(request)
        if not isinstance(reply := self.constrained.pop(0), dict):
            return reply
        if "call" in fields:
            reply = {"thought": fields["thought"].get("enum", ["Hm."])[0], "call": reply}
        elif "explanation" in fields:
            reply = {"explanation": "Hm.", **reply}
        assert not mismatch(reply, request.schema), f"{reply} is not allowed"
        return json.dumps(reply)


async def run_on(model, task="go", *, name="mock/tiny-1b", resume=None, plugins=(), output=None, **keywords):
    async with Harness("base", model=name, plugins=[model, *plugins], **keywords) as harness:
        return await harness.run(task, resume=resume, **({"output": output} if output else {}))
