"""Tasks in the short form: a TOML file with a table for each task."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from seamline_plugins.commands.batch.tasks import digest
from seamline_plugins.commands.eval.task import MAX_OUTPUT_BYTES, SETUP_SECONDS, EvalTask, Grade, TrialWorld
from seamline_plugins.commands.eval.toml_file import TomlFile

CHECK_SECONDS = 120
_FORM = "Give each task a [name], with ask and check under the name."


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty")
    return text


def _script(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_OUTPUT_BYTES:
        raise ValueError(f"a script has at most {MAX_OUTPUT_BYTES:,} bytes, and no NUL character")
    return text


def _relative_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in text or text.endswith("/"):
        raise ValueError('this is the path of a file inside the workspace, such as "src/app.py"')
    return text


def _content(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError('put a file name in quotes, as in files."notes.txt"')
    return value


Script = Annotated[str, AfterValidator(_not_blank), AfterValidator(_script)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    ask: Annotated[str, AfterValidator(_not_blank)]
    check: Script
    files: dict[Annotated[str, AfterValidator(_relative_path)], Annotated[str, BeforeValidator(_content)]] = {}
    setup: Script | None = None
    solution: Script | None = None
    image: Annotated[str, AfterValidator(_not_blank)] | None = None
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True)
class TomlTask(EvalTask):
    table: Table

    @property
    def file_names(self) -> Collection[str]:
        return self.table.files

    def write_files(self, workspace: Path) -> None:
        for name, text in self.table.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_bytes(text.encode())

    async def set_up(self, world: TrialWorld) -> None:
        if self.table.setup:
            await world.require(f"run the setup of {self.origin}", ["bash", "-ec", self.table.setup])

    async def solve(self, world: TrialWorld) -> str:
        return (await world.run(["bash", "-ec", self.table.solution or ""], self.timeout or SETUP_SECONDS)).text

    async def check(self, world: TrialWorld, answer: str) -> Grade:
        answer = answer.replace("\0", "").encode(errors="replace")[-MAX_OUTPUT_BYTES:].decode(errors="ignore")
        status, text = await world.run(["bash", "-ec", self.table.check], CHECK_SECONDS, {"ANSWER": answer})
        ending = f"was stopped after {CHECK_SECONDS} s" if status is None else f"exited with status {status}"
        return Grade(float(status == 0), f"{text}\nThe check {ending}.".lstrip())


def read_toml_tasks(path: Path, problems: list[str]) -> list[EvalTask]:
    file, tasks = TomlFile(path, problems), list[EvalTask]()
    if not file.values:
        problems.append(f"{path}:1: there is no task. {_FORM}")
    for name, values in file.values.items():
        if not isinstance(values, dict):
            file.refuse((name,), f"this is no task. {_FORM}")
        elif values and "files" not in values and all(isinstance(each, dict) for each in values.values()):
            file.refuse((name, next(iter(values))), 'put a name that has a dot in quotes, as in ["fix-app.py"].')
        elif table := file.validate(Table, values, name):
            _check_files(file, name, table)
            task = TomlTask(
                name=name,
                origin=file.origin(name),
                ask=table.ask,
                fingerprint=digest(table.model_dump(exclude={"solution"}, exclude_defaults=True)),
                has_solution=bool(table.solution),
                timeout=table.timeout,
                container={"image": table.image} if table.image else {},
                table=table,
            )
            tasks.append(task)
    return tasks


def _check_files(file: TomlFile, task: str, table: Table) -> None:
    names = {PurePosixPath(name): name for name in table.files}
    for name in table.files:
        path = PurePosixPath(name)
        if other := next((names[each] for each in (path, *path.parents) if names.get(each, name) != name), None):
            file.refuse((task, "files", name), f'"{other}" is a file at that path too. Rename one of the two.')
