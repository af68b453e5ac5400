"""`seamline doctor`: starts a profile, and runs each row's checks. It calls no model, and stores no session."""

import asyncio
import json
import logging
import textwrap
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from seamline._context import DoctorCheck
from seamline._kernel.profile.rows import Row
from seamline._kernel.tree import Finding, Tree
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain
from seamline._util.secrets import without_secrets
from seamline._util.terminal import Colours, Style
from seamline.cli import process
from seamline.cli.options import Parser, compose_tree
from seamline.network.report import describe_network
from seamline.sessions import Session, Sessions
from seamline.text import counted, inert
from seamline.tools import Tools

CHECK_SECONDS = 45
_MARKS: dict[str, tuple[str, Style]] = {"ok": ("✓", "value"), "warning": ("!", "warning"), "problem": ("✗", "changed")}
Report = list[tuple[str, Finding]]  # Each finding, with the id of its row.


def main(argv: list[str]) -> int:
    about = "Start a profile, and check its programs, extras, credentials and servers. It spends nothing."
    parser = Parser("seamline doctor", about)
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    parser.add_profile_flags()
    parser.add_model_flags()
    args = parser.parse_args(argv)
    out, tree = process.take_stdout(), compose_tree(args)

    async def run() -> int:
        report = await _make_report(tree)
        report = [(row, Finding(status, *map(without_secrets, texts))) for row, (status, *texts) in report]
        if args.json:
            out.writelines(json.dumps({"row": row, **finding._asdict()}) + "\n" for row, finding in report)
        else:
            _show(report, out)
        out.flush()
        return 2 if tree.profile.problems else int(any(finding.status == "problem" for _, finding in report))

    return process.run(run)


async def _make_report(tree: Tree) -> Report:
    profile, problems = tree.profile, tree.profile.problems.lines()
    report: Report = []
    for text, _, command in (line.partition(" Run: ") for line in problems):
        report.append(("profile", Finding("problem", text, command and f"Run: {command}")))
    report += [("profile", Finding("warning", line)) for line in profile.notices.lines()]
    if not all("MISSING_EXTRA" in line for line in problems):
        return [*report, ("profile", Finding("warning", "Nothing was started.", "Fix that, and run this again."))]

    def on_failure(row: Row, cause: str) -> None:
        tree.failed.add(row)
        report.append((row.id, Finding("problem", f"it failed to start: {cause}")))

    sessions: Sessions = tree.service("sessions", may_be_empty=True)
    with _capture_warnings() as logged:
        report += [("network", Finding(*line)) for line in describe_network()]
        try:
            async with tree.started(on_failure=on_failure), sessions.open(cwd=tree.cwd, stored=False) as session:
                report += await _run_checks(tree, session) + _list_tools(tree)
        except Exception as error:
            report.append(("profile", Finding("problem", f"a plugin failed after it had started: {explain(error)}")))
    order = {row.id: position for position, row in enumerate(tree.plugins)}
    agents = tree.registry("agent", profile.root).rows("provider")  # Their checks are the first to need the network.
    order.setdefault("network", min((order.get(row.id, -1) for row in agents), default=-1))
    report.sort(key=lambda line: order.get(line[0], -1))
    unreported = (line for line in logged if not any(finding.text in line for _, finding in report))
    return report + [("start", Finding("warning", line)) for line in dict.fromkeys(unreported)]


async def _run_checks(tree: Tree, session: Session) -> Report:
    checks = [(row, check) for row, check in tree.doctor_checks if _is_in_use(row, tree)]
    for route, (_, row) in tree.registry("sessions", tree.profile.root).routes.items():
        if row not in (*tree.failed, *dict(checks)):
            checks.append((row, partial(_check_store, tree.service("sessions"), route)))
    found = await asyncio.gather(*(_run_check(check, session) for _, check in checks))
    return [(row.id, finding) for (row, _), findings in zip(checks, found, strict=True) for finding in findings]


async def _check_store(sessions: Sessions, route: str, session: Session) -> AsyncIterator[Finding]:
    """Read from a session store that has no check of its own. Nothing else in this command would use the store."""
    await anext(sessions.adapter(route).summaries(), None)
    yield Finding("ok", "the store of sessions can be read")


def _is_in_use(row: Row, tree: Tree) -> bool:
    """Whether the row works and is needed. For example, the MCP server never calls the agent, so needs no model."""
    provided = [registry for registry in tree.registries.values() if registry.roles.get(row) == "provider"]
    is_idle = tree.face and provided and not any(registry.rows("consumer") for registry in provided)
    return row not in tree.failed and not is_idle


async def _run_check(check: DoctorCheck, session: Session) -> list[Finding]:
    findings = []
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            async for finding in check(session):
                if not (isinstance(finding, Finding) and finding.status in _MARKS):
                    raise TypeError(f"it yielded {finding!r}, which is not a seamline.Finding")
                findings.append(finding)
    except TimeoutError:
        findings.append(Finding("problem", f"its check did not finish in {CHECK_SECONDS} s."))
    except SeamlineError as error:
        findings.append(Finding("problem", error.message))
    except Exception as error:
        logger.debug("", exc_info=True)
        findings.append(Finding("problem", f"its check failed: {explain(error)}"))
    return findings


def _list_tools(tree: Tree) -> Report:
    """List the tools and their sizes. Call this after the start, to include the tools that were discovered."""
    tools: Tools = tree.service("tools", may_be_empty=True)
    routes, specs, report = tree.registry("tools", tree.profile.root).routes, tools.specs(), []
    for row in dict.fromkeys(entry.row for entry in routes.values()):
        costs = {spec.name: spec.rough_tokens() for spec in specs if routes[spec.name].row is row}
        listed = textwrap.fill(" ".join(f"{name}:{cost}" for name, cost in costs.items()), 90, break_on_hyphens=False)
        text = f"{counted(len(costs), 'tool')}, about {sum(costs.values()):,} tokens\n{listed}"
        report.append((row.id, Finding("ok", text)))
    return report


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Collect the warnings that rows log, so that they go in the report and not to stderr."""
    lines: list[str] = []

    def capture(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            lines.append(record.getMessage())
        return record.levelno < logging.WARNING

    logger.addFilter(capture)
    try:
        yield lines
    finally:
        logger.removeFilter(capture)


def _show(report: Report, out: TextIO) -> None:
    colours, width = Colours(out), max((len(row) for row, _ in report), default=0)
    indent = " " * (width + 4)
    for row, (status, text, fix) in report:
        first, *more = inert(text).split("\n")
        print(colours(*_MARKS[status]), colours(row.ljust(width), "name"), "", first, file=out)
        out.writelines(f"{indent}{line.strip()}\n" for line in more if line.strip())
        if fix:
            print(f"{indent}{colours('→', 'key')} {inert(fix)}", file=out)
    problems, warnings = (sum(finding.status == kind for _, finding in report) for kind in ("problem", "warning"))
    summary = f"{counted(problems, 'problem')}, {counted(warnings, 'warning')}."
    print(summary if problems or warnings else "All is well.", file=out)
