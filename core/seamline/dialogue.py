"""A session with a user at the keyboard, for faces such as the chat and the web app.

Turns run in the background. Messages sent during a turn wait in a queue, and questions wait for their answers.
"""

import asyncio
import itertools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, get_args

from seamline._context import Context, ProjectReview
from seamline._util import event_types, logger
from seamline._util.errors import SeamlineError
from seamline.llm import Input, Request, Thinking
from seamline.sessions import Session
from seamline.slash import Prompt, Typed
from seamline.text import one_line, well_formed
from seamline.user import Display, Question

__all__ = ["INJECT", "Dialogue", "Failure", "ProjectReview", "Status", "usable_models"]

INJECT = ["agent", "sessions", "llm", "slash"]  # The seams that a face must inject to use `Dialogue`.
MAX_QUEUED = 100


class Status(NamedTuple):
    """What a face shows in its status line."""

    model: str | None  # `route/id` of the next turn, if that is known.
    thinking: Thinking | None
    levels: list[Thinking]  # The thinking levels that the model supports.
    tokens: int  # The tokens in the context window.
    window: int | None
    cost: float | None  # The session's cost in US dollars.


class Failure(NamedTuple):
    """The error of a command, or of a message that was refused."""

    code: str
    message: str
    text: str  # The user's message, if it was refused and so is not in the log.


def usable_models(ctx: Context) -> list[str]:
    """Return the `route/id` of each catalog model that the agent could use now. `ctx` needs `agent` and `llm`."""

    def is_usable(route: str) -> bool:
        try:
            return not (ctx.llm.refusal(route) or ctx.agent.obstacle(route))
        except SeamlineError:  # auth.json cannot be read. A turn on that route will report it.
            return False

    return [f"{route}/{id}" for route in filter(is_usable, ctx.llm.routes) for id in ctx.llm.models(route)]


class Dialogue:
    """Runs a session's turns and commands in the background, for an interactive face.

    `on_change` is called when `is_busy`, `queue`, `questions`, `failure`, `model` or `thinking` changes.
    """

    def __init__(self, ctx: Context, session: Session, on_change: Callable[[], object] = lambda: None) -> None:
        self.session = session
        self.model: str | None = None  # The user's choice, which overrides the session's and the profile's model.
        self.thinking: Thinking | None = ctx.agent.thinking(session)
        self.queue: dict[int, str] = {}
        self.questions: dict[int, Question] = {}  # The unanswered questions by id, oldest first.
        self.failure: Failure | None = None  # The latest failure. The next message or command clears it.
        self._ctx = ctx
        self._notify_face = on_change
        self._changed = asyncio.Event()
        self._answers: dict[int, asyncio.Future[str]] = {}
        self._ids = itertools.count(1)
        self._work: asyncio.Task[None] | None = None
        self._sent = ""  # What the user sent to start the work.
        self._turn_at_start = 0  # Until the turn number changes, the model has not received `_sent`.
        self._steering: int | None = None  # The id of the queued message that `steer` is delivering.
        session.memo(Dialogue, list[Dialogue]).append(self)

    @staticmethod
    def of(session: Session) -> "Dialogue | None":
        """Return the dialogue of a session, or None if no interactive face has the session open."""
        dialogues: list[Dialogue] = session.memo(Dialogue, list)
        return dialogues[-1] if dialogues else None

    @property
    def is_busy(self) -> bool:
        return self._work is not None

    def send(self, text: str) -> int | None:
        """Start a turn. If a turn is running, queue the text and return its id in the queue."""
        if not text.strip():
            raise SeamlineError("USAGE", "the message is empty. Say what the agent should do.")
        self.failure = None
        if not self._work:
            self._start_turn(well_formed(text))
            return None
        if len(self.queue) >= MAX_QUEUED:
            raise SeamlineError("SESSION_BUSY", f"{MAX_QUEUED} messages are waiting already. Wait, or cancel.")
        self.queue[id := next(self._ids)] = well_formed(text)
        self._on_change()
        return id

    def run_command(self, name: str, argument: str = "") -> None:
        """Start a slash command in the background."""
        self._ctx.slash.find(name, self.session)
        if self._work:
            raise SeamlineError("SESSION_BUSY", f"/{name} runs between turns. Wait for this turn, or cancel it.")
        self.failure = None
        self._start(self._run_command(name, argument), f"/{name} {argument}" if argument else "")

    def withdraw(self, id: int) -> str | None:
        """Remove a message from the queue and return it. Return None if it is too late."""
        text = None if id == self._steering else self.queue.pop(id, None)
        self._on_change()
        return text

    async def steer(self) -> None:
        """Pass the queued messages to the model. Call this between two steps."""
        while self.queue:
            self._steering, text = next(iter(self.queue.items()))  # It stays queued, so `cancel` can return it.
            try:
                await self._ctx.agent.steer(self.session, text)
            except Exception as error:
                self._note_failure(error, text)
                raise
            finally:
                self.queue.pop(self._steering, None)
                self._on_change()

    def cancel(self) -> list[str]:
        """Cancel the running turn or command. Return the messages that never reached the model."""
        if self._work and not self._work.cancelling():  # A second cancellation would interrupt the cleanup.
            self._work.cancel()
        texts = list(filter(None, [self._take_unsent(), *self.queue.values()]))
        self.queue.clear()
        self._on_change()
        return texts

    async def next_change(self) -> None:
        """Wait for the next call of `on_change`."""
        await self._changed.wait()

    async def rest(self) -> None:
        """Wait until the running turn or command ends."""
        if self._work:
            await asyncio.wait([self._work])

    async def stop(self) -> None:
        """Cancel all work, and wait for it to end. Call this before the session closes."""
        while self._work:
            self.cancel()
            await self.rest()

    async def ask(self, question: Question) -> str | None:
        """Add a question to `questions`, and wait for `answer` with no timeout. The `user` provider calls this."""
        self.questions[question.id] = question
        self._answers[question.id] = answer = asyncio.Future[str]()
        self._on_change()
        try:
            return await answer
        finally:
            self.questions.pop(question.id, None)
            del self._answers[question.id]
            self._on_change()

    def answer(self, id: int, answer: str) -> None:
        """Answer the question with this id in `questions`."""
        if id not in self.questions or self._answers[id].done():
            raise SeamlineError("NO_QUESTION", f"no question {id} is waiting. It was answered, or its turn has ended.")
        if not (answer in (question := self.questions[id]).choices or (question.takes_text and answer.strip())):
            wanted = "some text" if question.takes_text else f"one of: {', '.join(question.choices)}"
            raise SeamlineError("USAGE", f'"{one_line(answer, 40)}" is not a valid answer. Give {wanted}.')
        del self.questions[id]
        self._answers[id].set_result(well_formed(answer))

    def choose_model(self, name: str) -> None:
        """Use this model from the next turn on. The thinking level is reset if the model lacks that level."""
        request = self._ctx.agent.request(self.session, name)
        found = f"{request.route}/{request.model}"
        if refusal := self._ctx.llm.refusal(request.route):  # An agent that has workers accepts any route.
            raise SeamlineError("DENIED", refusal)
        if obstacle := self._obstacle(request):
            if name != found:  # The route was inferred from the model's name.
                obstacle += f'\n  No other route lists "{one_line(name, 60)}". To name a route, write ROUTE/MODEL.'
            raise SeamlineError("AUTH", obstacle)
        self.model = found
        self.thinking = self.thinking if self.thinking in self._levels(request) else None
        self._on_change()

    def choose_thinking(self, level: str | None) -> None:
        """Use this thinking level from the next turn on. None goes back to the profile's level."""
        status = self.status()
        if level is not None and level not in status.levels:
            advice = f"Choose from: {', '.join(status.levels)}." if status.levels else "It has none."
            raise SeamlineError("USAGE", f'{status.model} has no thinking level "{one_line(level, 40)}". {advice}')
        self.thinking = next((each for each in status.levels if each == level), None)
        self._on_change()

    def status(self) -> Status:
        llm, history = self._ctx.llm, self.session.history
        tokens, cost = history.measured[1], history.usage.cost
        try:
            request = self._ctx.agent.request(self.session, self.model)
        except SeamlineError:  # The next turn will report the error.
            return Status(self.model, self.thinking, [], tokens, None, cost)
        route, id = request.route, request.model
        window = None
        if route in llm.routes:  # Otherwise only the workers know the route.
            window = llm.model(route, id).context_window
            for learnt in history.recall(event_types.MODEL_WINDOW)[-1:]:
                window = learnt.get("tokens") if learnt.get("model") == f"{route}/{id}" and not window else window
            if history.messages and not tokens:  # After a summary, or from a server that counts nothing.
                tokens = llm.estimate_tokens(Request(route=route, model=id, messages=history.messages))
        return Status(f"{route}/{id}", self.thinking or request.thinking, self._levels(request), tokens, window, cost)

    def obstacle(self) -> str | None:
        """Return why the next turn would fail, or None if no problem is known. No request is sent."""
        try:
            return self._obstacle(self._ctx.agent.request(self.session, self.model))
        except SeamlineError as error:
            return error.message

    def _on_change(self) -> None:
        self._changed.set()
        self._changed.clear()
        self._notify_face()

    def _obstacle(self, request: Request) -> str | None:
        advice = None if request.route in request.api_keys else self._ctx.agent.obstacle(request.route)
        return advice and f"{request.route}/{request.model} cannot be used yet: {advice}"

    def _levels(self, request: Request) -> list[Thinking]:
        if request.route not in self._ctx.llm.routes:
            return list(get_args(Thinking))
        return list(self._ctx.llm.capabilities(request.route, request.model).thinking)

    def _note_failure(self, cause: BaseException, text: str) -> None:
        error = SeamlineError.of(cause)
        self.failure = Failure(error.code, error.message, text)

    def _start_turn(self, text: str) -> None:
        self._start(self._take_turn(text), text)

    def _take_unsent(self) -> str:
        text, self._sent = self._sent, ""
        return text if self.session.history.turn == self._turn_at_start else ""

    def _start(self, work: Coroutine[Any, Any, None], sent: str) -> None:
        self._sent, self._turn_at_start = sent, self.session.history.turn
        self._work = asyncio.create_task(work)
        self._work.add_done_callback(self._end)
        self._on_change()

    def _end(self, work: asyncio.Task[None]) -> None:
        self._work, unsent = None, self._take_unsent()
        if not work.cancelled() and (cause := work.exception()):
            logger.debug("a turn or a command failed", exc_info=cause)
            self._note_failure(cause, unsent)
        if texts := list(self.queue.values()):  # These arrived after the turn's last step.
            self.queue.clear()
            self._start_turn("\n\n".join(texts))
        else:
            self._on_change()

    async def _take_turn(self, task: str | Sequence[Input]) -> None:
        turn = self.session.history.turn
        result = await self._ctx.agent.run(self.session, task, self.model, thinking=self.thinking or "profile")
        if result.error and self.session.history.turn == turn:  # The turn was refused before it began.
            raise result.error

    async def _run_command(self, name: str, argument: str) -> None:
        try:
            result = await self._ctx.slash.run(Typed(self.session, argument, self.model, name))
            if isinstance(result, Prompt):
                await self._take_turn(result.content)
            elif result:
                self.session.append(event_types.USER_DISPLAY, Display("markdown", str(result)).as_json())
        finally:
            await self.session.flush()
