"""Before anything is spent: builds and checks the tasks' images, and starts each arm once."""

from collections.abc import Sequence
from typing import Any

from seamline import Context, SeamlineError, hookimpl
from seamline.text import one_line
from seamline_plugins.commands.batch.progress import report
from seamline_plugins.commands.eval.arms import Arm
from seamline_plugins.commands.eval.task import EvalTask
from seamline_plugins.commands.eval.toml_file import raise_problems
from seamline_plugins.commands.eval.workspace import fresh_session


class ContainerRow:
    """A plugin that gets the service of the row `container`."""

    inject = ("container",)
    service: Any

    @hookimpl
    def apply(self, ctx: Context) -> None:
        self.service = ctx.container


async def prepare_images(arms: Sequence[Arm], tasks: Sequence[EvalTask]) -> None:
    """Also fill in each arm's `image_ids`, since a tag may lead to another image than in an earlier run."""
    problems, checked = list[str](), dict[str, str]()
    for arm in arms:
        ids: dict[str, str] = {}  # By the task's settings.
        for task in (each for each in tasks if each.container or arm.world == "container"):
            if (key := str(task.container)) not in ids:
                arm.compose_checked(task, row := ContainerRow())
                if (config := row.service.config.model_dump_json()) not in checked:
                    checked[config] = await _prepare_image(row.service, task, problems)
                ids[key] = checked[config]
            arm.image_ids[task.name] = ids[key]
    raise_problems(problems)


async def try_arms(arms: Sequence[Arm], task: EvalTask) -> None:
    for arm in arms:
        try:
            async with fresh_session(arm, task):
                pass
        except SeamlineError as error:
            raise SeamlineError("USAGE", f'the arm "{one_line(arm.name)}" cannot run: {error.message}') from error


async def _prepare_image(service: Any, task: EvalTask, problems: list[str]) -> str:
    """Return the image's id. The name of a built image is the hash of its files already."""
    engine, config = service.find_engine(), service.config
    await engine.examine()
    try:
        if task.build and not await engine.inspect_image(config.image):
            await _build(engine, task, config.image)
        await engine.check(config, "container")
        image = await engine.inspect_image(config.image)
        if not config.mount:
            _check_settings(image.get("Config") or {})
    except SeamlineError as error:
        problems.append(f"{task.origin}: {error.message}")
        return ""
    return "" if task.build else str(image["Id"])


async def _build(engine: Any, task: EvalTask, image: str) -> None:
    assert task.build
    report(f"Building the image of {one_line(task.name)}.")
    folder = task.build.absolute()
    status, _, errors = await engine.call(
        "build", f"--file={folder}/Dockerfile", f"--tag={image}", folder, seconds=None
    )
    if status:
        raise SeamlineError("START", f"{engine.name} build failed in {task.build}: {errors}.")


def _check_settings(image: dict[str, Any]) -> None:
    """Harbor runs an image's ENTRYPOINT, and copies the tests in as root."""
    if image.get("Entrypoint"):
        raise SeamlineError("UNSUPPORTED", "the task needs its image's ENTRYPOINT, which seamline eval does not run.")
    if (image.get("User") or "root").partition(":")[0] not in ("root", "0"):
        raise SeamlineError("UNSUPPORTED", "the task needs a USER other than root, which seamline eval does not have.")
