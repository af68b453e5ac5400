import json

import pytest

from rig.box import parse_lines
from rig.command import command
from seamline import SeamlineError


class Batch:
    """`tasks.jsonl` and `out.jsonl` in a box, with the model server as the route `lab`. A reply costs $0.10."""

    def __init__(self, box, model, capsys):
        self.box, self.model, self.capsys = box, model, capsys
        self.out, self.journal = box.work / "out.jsonl", box.work / "out.jsonl.journal"
        route = {"base_url": model.url, "models": {"m": {"cost": {"input": 0, "output": 20_000}}}}
        rows = [
            {"id": "openai-chat", "config": {"routes": {"lab": route, "other": route}}},
            {"id": "agent-loop", "config": {"model": "lab/m", "retries": 0}},
        ]
        box.write("lab.yaml", json.dumps({"plugins": rows}))
        self.command = ["batch", "tasks.jsonl", "--out", "out.jsonl", "--patch", "lab.yaml"]

    def write(self, *tasks):
        """Write the tasks. A word becomes a task with that word as its id and its text."""
        lines = [json.dumps({"id": task, "task": task} if isinstance(task, str) else task) for task in tasks]
        self.box.write("tasks.jsonl", "".join(f"{line}\n" for line in lines))

    def run(self, *flags, status=0):
        """Run the batch in this process, which is quicker, and return its stderr."""
        ran, said = command(*self.command, *flags), self.capsys.readouterr().err
        assert status in (None, ran.status), said
        return said

    def refusal(self, *flags):
        with pytest.raises(SeamlineError) as refused:
            self.run(*flags)
        assert refused.value.code == "USAGE"
        return refused.value.message

    def start(self, *flags):
        return self.box.start(*self.command, *flags)

    @property
    def results(self):
        lines = parse_lines(self.out.read_text())
        by_id = {line["id"]: line for line in lines}
        assert len(by_id) == len(lines)
        return by_id

    @property
    def outcomes(self):
        return {id: result["outcome"] for id, result in self.results.items()}

    @property
    def asked(self):
        """The task of each request."""
        return [request["messages"][1]["content"] for request in self.model.requests]

    def forget_the_last_result(self):
        """Act as if the batch had been killed between the end of the turn and the result."""
        for file in (self.out, self.journal):
            file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))


@pytest.fixture
def batch(box, model, capsys):
    return Batch(box, model, capsys)
