"""Does for a worker what only the caller can: asks the user, and forwards the messages typed during a turn."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any

from seamline import Context
from seamline._util import event_types, logger
from seamline.agent import Validator
from seamline.dialogue import Dialogue
from seamline.sessions import Event, Loan, Session
from seamline.text import one_line
from seamline.user import Display, Question
from seamline_plugins.agent.temporal.protocol import PROBE, STEERED, VALIDATION, WITHDRAWAL

_QUEUE_TASK = 0  # The key of the task that forwards messages. The other keys are the seqs of events.


class QuestionRelay:
    def __init__(self, ctx: Context, session: Session, loan: Loan, validate: Validator | None) -> None:
        self._user, self._session, self._loan = ctx.user.adapter(), session, loan
        self._validate = validate
        self._dialogue = Dialogue.of(session) if "steering" in ctx.agent.middleware("step") else None
        self._tasks: dict[int, asyncio.Task[None]] = {}  # By the seq of the event that asked.
        self._failure = asyncio.Future[Any]()

    async def serve(self) -> Any:
        """Run until cancelled. Raise the error of any reply that fails."""
        if self._dialogue:
            self._start(_QUEUE_TASK, self._forward_queue(self._dialogue))
        try:
            await self._failure
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def handle(self, event: Event) -> None:
        if event.type == event_types.USER_ASK:
            self._reply(event, self._ask(event))
        elif event.type == event_types.USER_DISPLAY:
            self._reply(event, self._show(event))
        elif event.type == PROBE:
            self._reply(event, asyncio.to_thread(os.path.lexists, os.path.join(self._session.cwd, event.data["name"])))
        elif event.type == VALIDATION and self._validate:
            self._reply(event, self._run_validator(self._validate, event.data["text"]))
        elif event.type == STEERED and self._dialogue:
            self._dialogue.withdraw(event.data["id"])
        elif event.type == WITHDRAWAL and (task := self._tasks.get(event.data["ask"])):
            task.cancel()
        elif event.type == event_types.WORKER_START:  # The worker that asked the open questions is gone.
            for seq in self._tasks.keys() - {_QUEUE_TASK}:
                self._tasks[seq].cancel()

    def _reply(self, event: Event, answer: Coroutine[Any, Any, object]) -> None:
        async def reply() -> None:
            await self._loan.send({"reply_to": event.seq, "value": await answer})

        self._start(event.seq, reply())
        self._tasks[event.seq].add_done_callback(lambda _: answer.close())  # The coroutine may never have started.

    def _start(self, seq: int, work: Coroutine[Any, Any, None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._failure.done():
                self._failure.set_exception(error)

        self._tasks[seq] = asyncio.create_task(work)
        self._tasks[seq].add_done_callback(on_done)

    async def _ask(self, event: Event) -> str | None:
        question = Question(**event.data, id=event.seq)
        answer = await self._user.ask(self._session, question)
        if answer is None and question.is_approval:
            action = one_line(question.text.partition("\n")[2] or question.text)
            hint = "To allow it, pass --approve all, or add a rule to approvals.allow."
            logger.warning("Refused `%s`. %s", action, hint)
        return answer

    async def _run_validator(self, validate: Validator, text: str) -> dict[str, str | None]:
        return {"fault": await validate(text)}

    async def _show(self, event: Event) -> bool:
        show = getattr(self._user, "show", None)
        return bool(show and await show(self._session, Display.from_json(event.data)))

    async def _forward_queue(self, dialogue: Dialogue) -> None:
        sent: dict[int, str] = {}
        while True:
            if sent == dialogue.queue:
                await dialogue.next_change()
                continue
            before, sent = sent, dict(dialogue.queue)
            added = [[id, text] for id, text in sent.items() if id not in before]
            await self._loan.send({"queued": added, "withdrawn": list(before.keys() - sent.keys())})
