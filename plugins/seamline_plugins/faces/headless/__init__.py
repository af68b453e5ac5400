"""One task from the command line. The answer goes to stdout, and progress and errors go to stderr."""

import os

from seamline import Context, Invocation, hookimpl
from seamline.text import inert
from seamline_plugins.faces.headless.report import JsonLines, Progress

inject = ["agent", "sessions"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.face
    async def run(invocation: Invocation) -> int:
        out = invocation.stdout
        resume = await ctx.sessions.latest(os.getcwd()) if invocation.resume_latest else invocation.resume
        task = await invocation.read_task()
        with JsonLines(out) if invocation.json else Progress() as report:
            async with ctx.sessions.open(resume=resume, fork=invocation.fork, on_event=report.on_event) as session:
                report.begin(session)
                result = await ctx.agent.run(session, task, schema=invocation.schema)
        if result.text and not invocation.json:
            print(inert(result.text) if out.isatty() else result.text, file=out, flush=True)
        if result.error:
            raise result.error
        return 0
