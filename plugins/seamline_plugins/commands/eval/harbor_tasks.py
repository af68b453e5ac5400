"""Tasks in Harbor's format: a folder with instruction.md, task.toml, environment/, tests/ and solution/."""

import io
import math
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from seamline import SeamlineError
from seamline._util import logger
from seamline._util.errors import suggest
from seamline.text import from_json, one_line
from seamline_plugins.commands.batch.tasks import digest
from seamline_plugins.commands.eval.fingerprints import digest_of_folder, find_folders
from seamline_plugins.commands.eval.task import SETUP_SECONDS, EvalTask, Grade, TrialWorld
from seamline_plugins.commands.eval.toml_file import Keys, TomlFile, read_text

MAX_UPLOAD_BYTES = 150 << 20  # A message to a world has at most 190 MiB.
_HASHED = "environment", "tests"
_LOGS = "/logs/verifier"
# What a task can ask for, and an eval cannot give. None stands for a key that does not affect a reward.
_TOP = dict.fromkeys(["version", "schema_version", "task", "metadata", "source", "artifacts"]) | {
    "steps": "several steps",
    "multi_step_reward_strategy": "several steps",
}
_PHASE = {
    "user": "another user",
    **dict.fromkeys(["network_mode", "allowed_hosts"], "a network of its own for a phase"),
}
_LACKING: dict[str, Mapping[str, str | None]] = {
    "agent": _PHASE,
    "verifier": _PHASE | {"environment": "a separate container", "collect": "collect hooks"},
    "solution": {},
    "environment": {
        **dict.fromkeys(["storage", "storage_mb", "build_timeout_sec", "gpu_types"]),
        "gpus": "a GPU",
        "tpu": "a TPU",
        "mcp_servers": "MCP servers",
        "skills_dir": "skills from its image",
        "healthcheck": "a health check",
    },
}
_CANARY = re.compile(r"(?i)\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t]*(\n|\Z))*(\s*\n)?")  # Not for the agent.
_UNPACK = "import sys, tarfile as t; t.open(None, 'r|', sys.stdin.buffer).extractall(sys.argv[1])"
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Phase(BaseModel):
    model_config = ConfigDict(extra="ignore")

    timeout_sec: Positive | None = None
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] = "shared"


class Environment(BaseModel):
    docker_image: str | None = None
    os: str = "linux"
    cpus: Positive | None = None
    memory: Annotated[str, Field(pattern=r"(?i)^\d+(\.\d+)?[kmg]$")] | None = None
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    env: dict[str, str] = {}
    workdir: str | None = None
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] = []
    allow_internet: bool = True

    @property
    def network(self) -> bool | list[str]:
        if self.network_mode == "allowlist":
            return self.allowed_hosts or False
        return self.network_mode == "public" if self.network_mode else self.allow_internet


class TaskToml(BaseModel):
    agent: Phase = Phase()
    verifier: Phase = Phase()
    solution: Phase = Phase()
    environment: Environment = Environment()


@dataclass(frozen=True, kw_only=True)
class HarborTask(EvalTask):
    folder: Path
    config: TaskToml
    digests: Mapping[str, str]  # Of tests/ and environment/, when the task was read.

    @property
    def private_paths(self) -> list[Path]:
        return [self.folder, self.folder / "tests", self.folder / "solution"]  # Each may be a link.

    async def set_up(self, world: TrialWorld) -> None:
        await world.require("make /logs as the image's user", ["mkdir", "-p", "/logs/agent", "/logs/artifacts", _LOGS])
        await world.require("run bash in the image", ["sh", "-c", "bash -c :"])
        if not (self.folder / "environment/Dockerfile").exists() and (self.folder / "environment").is_dir():
            await self._upload(world, "environment", ".")

    async def solve(self, world: TrialWorld) -> str:
        await self._upload(world, "solution", "/solution")
        env = {"DEBIAN_FRONTEND": "noninteractive", **self.config.solution.env}
        return (await world.run(_executing("/solution/solve.sh"), self.timeout or SETUP_SECONDS, env)).text

    async def check(self, world: TrialWorld, answer: str) -> Grade:
        # The agent may have written a reward for itself.
        await world.require("remove old rewards", ["rm", "-rf", f"{_LOGS}/reward.json", f"{_LOGS}/reward.txt"])
        await self._upload(world, "tests", "/tests")
        seconds = self.config.verifier.timeout_sec or 600
        status, text = await world.run(_executing("/tests/test.sh"), seconds, self.config.verifier.env)
        if status is None:
            return Grade(0, f"{text}\nThe check was stopped after {seconds:g} s.".lstrip())
        problem = "The check wrote no reward."
        for name in ("reward.json", "reward.txt"):
            if (found := await world.run(["cat", f"{_LOGS}/{name}"], SETUP_SECONDS)).status == 0:
                if (reward := _parse_reward(name, found.text)) is not None:
                    return Grade(reward, f"{text}\nThe reward is {reward:g}.".lstrip())
                advice = 'It must be one number, or a JSON object with one key or with the key "reward".'
                problem = f"The check wrote {one_line(found.text, 80)!r} to {name}. {advice}"
                break
        # As in Harbor, this is no error: a script with `set -e` writes no reward exactly when the answer is wrong.
        logger.warning("%s: %s The reward is 0.", one_line(self.name), problem)
        return Grade(0, f"{text}\n{problem}".lstrip())

    async def _upload(self, world: TrialWorld, name: str, target: str) -> None:
        def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            return entry

        if name in self.digests and digest_of_folder(self.folder / name) != self.digests[name]:
            raise SeamlineError("USAGE", f"{self.folder / name} has changed during the run.")
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for child in sorted((self.folder / name).iterdir()):
                archive.add(child, child.name, filter=owned_by_root)
        await world.require(f"copy {name}/ to {target}", ["python3", "-I", "-c", _UNPACK, target], packed.getvalue())


def _parse_reward(name: str, text: str) -> float | None:
    with suppress(ValueError, TypeError):
        value: Any = from_json(text) if name.endswith(".json") else text
        if isinstance(value, dict):
            [value] = [value["reward"]] if "reward" in value else value.values()
        if math.isfinite(reward := float(value)):
            return reward
    return None


def _executing(script: str) -> list[str]:
    return ["bash", "-c", 'chmod +x "$0"; "$0"', script]


def read_harbor_tasks(path: Path, problems: list[str]) -> list[EvalTask]:
    """Read one task's folder, or the tasks at any depth of a folder."""
    if not (folders := find_folders(path, {"task.toml", "instruction.md"})):
        problems.append(f"{path}: neither this folder nor a folder in it has a task.toml. Or name a file of tasks.")
    tasks = list[EvalTask]()
    for folder in folders:
        try:
            tasks += filter(None, [_read_task(folder, problems)])
        except SeamlineError as error:
            problems.append(error.message)
    return tasks


def _read_task(folder: Path, problems: list[str]) -> HarborTask | None:
    file = TomlFile(folder / "task.toml", problems)
    if not (config := file.validate(TaskToml, file.values)):
        return None
    for keys, problem in _key_problems(file.values, config):
        file.refuse(keys, problem)
    if config.environment.os.lower() != "linux" or file.values.get("steps"):  # Such a task has other files.
        return None
    problems += _file_problems(folder, config)
    if not (ask := _CANARY.sub("", read_text(folder / "instruction.md"))).strip():
        problems.append(f"{folder / 'instruction.md'}:1: there is no instruction.")
    environment, digests = config.environment, {name: digest_of_folder(folder / name) for name in _HASHED}
    container = {
        "image": environment.docker_image or f"localhost/seamline-eval:{digests['environment']}",
        "mount": False,
        "workdir": environment.workdir,
        "env": environment.env,
        "cpus": environment.cpus,
        "memory": f"{environment.memory_mb}m" if environment.memory_mb else environment.memory,
    }
    return HarborTask(
        name=folder.resolve().name,
        origin=file.origin("environment"),
        ask=ask,
        fingerprint=digest([ask, config.model_dump(exclude={"solution"}), digests]),
        has_solution=(folder / "solution/solve.sh").is_file(),
        timeout=config.agent.timeout_sec,
        container={key: value for key, value in container.items() if value not in (None, {})}
        | {"read": [], "write": []},
        build=None if environment.docker_image else folder / "environment",
        network=environment.network,
        folder=folder,
        config=config,
        digests=digests,
    )


def _lacks(need: str) -> str:
    return f"the task needs {need}, which seamline eval does not have. Leave the task out, or run it with Harbor."


def _key_problems(values: dict[str, Any], config: TaskToml) -> Iterator[tuple[Keys, str]]:
    tables = [((), values, _TOP, TaskToml), *(((key,), values.get(key, {}), _LACKING[key], None) for key in _LACKING)]
    for keys, table, lacking, top in tables:
        known = (top or type(getattr(config, keys[0]))).model_fields
        for key, value in table.items():
            if need := value and (key, value) != ("user", "root") and lacking.get(key):
                yield (*keys, key), _lacks(need)
            elif key not in lacking and key not in known:
                yield (*keys, key), f"seamline eval does not know this key. {suggest(key, [*known, *lacking])}"
        # A task file must not be able to read the user's variables, which include the model's keys.
        for name, value in table.get("env", {}).items() if keys else ():
            if re.fullmatch(r"\$\{.*\}", value):
                yield (*keys, "env", name), _lacks("a variable from your environment")
    if config.environment.os.lower() != "linux":
        yield ("environment", "os"), _lacks(one_line(config.environment.os))
    if config.verifier.environment_mode == "separate":
        yield ("verifier", "environment_mode"), _lacks("a separate container")


def _file_problems(folder: Path, config: TaskToml) -> Iterator[str]:
    for compose in folder.glob("environment/docker-compose.y*ml"):
        yield f"{compose}:1: {_lacks('Docker Compose')}"
    for ignore in (*folder.glob("tests/**/.harborignore"), *folder.glob("solution/**/.harborignore")):
        yield f"{ignore}:1: {_lacks('rules for ignoring files')}"
    has_dockerfile = (folder / "environment/Dockerfile").is_file()
    if not (config.environment.docker_image or has_dockerfile):
        yield f"{folder}: there is no image. Add environment/Dockerfile, or set environment.docker_image in task.toml."
    if not (folder / "tests/test.sh").is_file():
        yield f"{folder}: there is no tests/test.sh."
    for script in filter(Path.is_file, (folder / "tests/test.sh", folder / "solution/solve.sh")):
        with script.open("rb") as file:
            if file.readline(1000).endswith(b"\r\n"):
                yield f"{script}:1: a script with CRLF line endings cannot run. Save it with LF."
    for part in (folder / "tests", folder / "solution"):
        for link in (each for each in sorted(part.rglob("*")) if each.is_symlink() and _leads_out(each, part)):
            cause = f"this link leads out of {part.name}/, so it would be broken in the container"
            yield f"{link}: {cause}. Put a copy in its place."
    for name in ("tests", "solution") if has_dockerfile else ("tests", "solution", "environment"):
        if sum(each.lstat().st_size for each in (folder / name).rglob("*")) > MAX_UPLOAD_BYTES:
            yield f"{folder / name}: this has over {MAX_UPLOAD_BYTES >> 20} MiB. Put large files in the image."


def _leads_out(link: Path, folder: Path) -> bool:
    return link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(folder.resolve())
