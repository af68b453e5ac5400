"""One session of the kill trial: starts and kills its runs, and checks what must be true after each run."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic, sleep

from faults.workload import ANSWER, FILES, create_files, target
from rig.box import Box, eventually, of_type, parse_lines
from rig.forked import ForkedProcess

PATCH = json.dumps({"plugins": [{"id": "recorder", "name": str(Path(__file__).with_name("sync_recorder.py"))}]})


class TrialSession:
    def __init__(self, root, model):
        (root / "tmp").mkdir(parents=True)
        self.box, self.model = Box(root), model
        self.box.env |= {"TMPDIR": str(root / "tmp"), "SYNCED": str(root / "synced")}
        (root / "patch.yaml").write_text(PATCH)
        create_files(self.box)
        model.requests.clear()
        self.saved_log = b""  # The complete lines that the log had after the last run.
        self.changed = {}  # The inode and time of each file, when it was first seen to be new.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self._processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def finish(self):
        """Run the session to its end, and return the seconds that each stage took."""
        with self._start() as process:
            times = [monotonic() for _ in self._stages(process)]
        times.append(monotonic())
        assert process.poll() == 0, self._text("errors")
        assert self._text("out") == ANSWER + "\n"
        events = self.check()
        assert self._log() == self.saved_log, "the log ends in a torn line"
        assert events[-1]["type"] == "turn/end" and events[-1]["data"]["outcome"] == "completed"
        assert len(of_type(events, "turn/start")) == len(of_type(events, "turn/end")), "a turn never ended"
        results = of_type(events, "tool/result")
        assert _call_ids(events) == [result["id"] for result in results], "calls and results do not pair up"
        assert all("nterrupted" in str(result) for result in results if result["is_error"]), "a call failed"
        return [end - start for start, end in pairwise(times)]

    def kill(self, stage, seconds):
        """Start a run, and kill it `seconds` into `stage`. Return what it was doing, or None if it had ended."""
        before = len(parse_lines(self.saved_log.decode()))
        with self._start() as process:
            list(islice(self._stages(process), stage + 1))
            sleep(seconds)
            had_log = self._has_log_open(process.pid)
            process.kill()
            status = process.wait(20)
        assert status in (0, -signal.SIGKILL), self._text("errors")
        events = self.check()
        return _kill_point(events[before:], had_log, is_resumed=before > 0) if status else None

    def lose_power(self, random):
        """Truncate the log at a random point after its last sync, usually in the middle of a line."""
        if log := self._log():
            os.truncate(self.box.logs()[0], random.randint(min(self._synced(), len(log)), len(log)))
            self.saved_log = _complete_lines(self._log())
            self.model.requests.clear()

    def check(self):
        assert eventually(lambda: not self._processes(), 10), "a process is left"
        assert "Traceback" not in self._text("errors"), self._text("errors")
        log = self._log()
        assert log.startswith(self.saved_log) and len(log) >= self._synced(), "part of the log is lost"
        self.saved_log = _complete_lines(log)
        events = parse_lines(self.saved_log.decode())
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "the log's numbers are off"
        self._check_requests(events)
        self._check_effects(events, parse_lines(log[: self._synced()].decode()))
        return events

    def _check_requests(self, events):
        requests = self.model.requests
        for earlier, later in pairwise(requests):
            assert later[: len(earlier)] == earlier, "a request lacks what the last one held"
        assert len(of_type(events, "request/sent")) >= len(requests), "the model got a request that is not logged"
        shown = {message["tool_call_id"] for each in requests[-1:] for message in each if message["role"] == "tool"}
        assert shown <= {result["id"] for result in of_type(events, "tool/result")}, "a shown result is not logged"

    def _check_effects(self, events, synced):
        ran = Counter(self._text("ran").split())
        assert set(ran.values()) <= {1}, "a command ran twice"
        effects = {*ran, *self._changed_files()}
        assert effects <= set(_changes(synced).values()), "something was changed before its call was synced"
        worked = {result["id"] for result in of_type(events, "tool/result") if not result["is_error"]}
        assert {name for id, name in _changes(events).items() if id in worked} <= effects, "a logged change is lost"
        assert not self._text("out") or synced[-1:] == events[-1:], "the answer came before the turn was synced"

    def _changed_files(self):
        work = self.box.work
        found = {str(path.relative_to(work)): path for path in work.rglob("*") if not path.is_dir()}
        leftovers = [*found.keys() - FILES.keys(), *os.listdir(self.box.root / "tmp")]
        assert not leftovers, f"leftover files: {leftovers}"
        for name, (old, new) in FILES.items():
            content = found[name].read_text() if name in found else None
            is_intact = content == new or (content == old and name not in self.changed)
            assert is_intact, f"{name} is neither old nor new"
            if content == new:
                version = found[name].stat().st_ino, found[name].stat().st_mtime_ns
                assert self.changed.setdefault(name, version) == version, f"{name} was written twice"
        assert os.path.samefile(work / "linked.txt", self.box.root / "second name")
        return self.changed

    def _start(self):
        box = self.box
        streams = [os.devnull, box.root / "out", box.root / "errors"]
        for stream in streams[1:]:
            stream.write_text("")
        resume = [f"--resume={log.stem}" for log in box.logs()]
        flags = [*self.model.flags, "--approve", "all", "--patch", box.root / "patch.yaml", *resume]
        return ForkedProcess([*flags, "Go on." if resume else "Begin."], box.work, box.env, streams)

    def _stages(self, process):
        """Yield as each stage begins: at the start, when the log opens, and at each request, sync and file change."""
        deadline, reached, before = monotonic() + 120, 0, self._milestones()
        while process.poll() is None:
            passed = self._milestones() - before
            while reached <= passed + bool(passed or self._has_log_open(process.pid)):
                reached += 1
                yield
            if monotonic() > deadline:
                process.kill()
                raise AssertionError("the run hangs")
            sleep(0.002)

    def _milestones(self):
        paths = {self.box.work / name: len(old or "") for name, (old, _) in FILES.items()}
        resized = sum(path.exists() and path.stat().st_size != size for path, size in paths.items())
        return len(self.model.requests) + self._text("synced").count("\n") + resized

    def _has_log_open(self, pid):
        with suppress(OSError):
            return any(link.readlink().suffix == ".jsonl" for link in Path(f"/proc/{pid}/fd").iterdir())
        return False

    def _processes(self):
        """Return the ids of the processes that work in this session's folders. None of them changes its folder."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (folder / "cwd").readlink().is_relative_to(self.box.root):
                    found.append(int(folder.name))
        return found

    def _log(self):
        logs = self.box.logs()
        return logs[0].read_bytes() if logs else b""

    def _synced(self):
        return max(map(int, self._text("synced").split()), default=0)

    def _text(self, name):
        return path.read_text() if (path := self.box.root / name).exists() else ""


def _complete_lines(log):
    return log[: log.rfind(b"\n") + 1]


def _call_ids(events):
    blocks = [block for message in of_type(events, "assistant/message") for block in message["content"]]
    return [block["id"] for block in blocks if block["type"] == "tool-call"]


def _changes(events):
    return {call["id"]: target(call["arguments"]) for call in of_type(events, "tool/call") if call["name"] != "read"}


def _kill_point(events, had_log, is_resumed):
    """Name what the killed run was doing, from the events that this run had logged."""
    if not of_type(events, "request/sent"):
        return ("resuming" if is_resumed else "opening the session") if had_log or events else "starting"
    if events[-1]["type"] == "turn/end":
        return "ending"
    last = next(each for each in reversed(events) if each["type"] in ("request/sent", "tool/call"))
    return "streaming" if last["type"] == "request/sent" else f"in {last['data']['name']}"
