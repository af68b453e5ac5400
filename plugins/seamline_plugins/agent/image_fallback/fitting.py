"""Decides which images must change to fit a model's limits, and logs each decision as an `image/fit` event."""

import hashlib
from collections.abc import Sequence

from seamline._util import Json, event_types
from seamline.llm import Image, ImageLimits, Llm, Message, Request
from seamline.sessions import Recording, Session
from seamline_plugins.agent.image_fallback.history import Change, Placed
from seamline_plugins.agent.image_fallback.scaling import Bounds, scale_images

FIT = "image/fit"
FORMAT = 1
CAUTIOUS = Bounds(side=1568, bytes=500_000, formats=("png", "jpeg"))  # For a server that has refused an image.
MIN_SHARE_BYTES = 50_000  # However many images share a request's bytes, each stays legible.


class Fitter:
    """One for each open session. A replay repeats the recorded changes, since another Pillow may encode differently."""

    def __init__(self, llm: Llm, session: Session) -> None:
        self.llm = llm
        self.session = session
        self.is_replay = Recording.ROUTE in llm.routes
        self.settled: set[tuple[int, Bounds]] = set()  # By the image's hash: it fits, or it cannot be read.

    @staticmethod
    def of(llm: Llm, session: Session) -> "Fitter":
        return session.memo(Fitter, lambda: Fitter(llm, session))

    async def fit_to_model(self, request: Request, images: list[Placed]) -> list[Change]:
        """Return the changes after which `images` are within the limits of the request's model."""
        if self.is_replay:
            return self._log(self._next_recorded())
        if request.route not in self.llm.routes or not self.llm.capabilities(request.route, request.model).images:
            return []
        limits = self.llm.model(request.route, request.model).image_limits or ImageLimits()
        surplus = _surplus(images, limits.count)
        note = f"[The image was left out, because the model takes at most {limits.count} images.]"
        dropped = [Change(each.number, note) for each in images if each.number in surplus]
        kept = [each for each in images if each.number not in surplus]
        return self._log(dropped + await self._scale(kept, _bounds(kept, limits)))

    async def shrink(self, images: list[Placed], tried: Sequence[list[Change]]) -> list[Change]:
        """Return small copies of `images` in the commonest formats, or nothing if these changes are among `tried`."""
        changes = self._next_recorded() if self.is_replay else await self._scale(images, CAUTIOUS)
        return [] if changes in tried else self._log(changes)

    async def _scale(self, images: list[Placed], bounds: Bounds) -> list[Change]:
        waiting = [each for each in images if (hash(each.image), bounds) not in self.settled]
        changes = []
        for each, outcome in zip(waiting, await scale_images([each.image for each in waiting], bounds), strict=True):
            if outcome.problem and not each.is_asked:
                changes.append(Change(each.number, f"[The image was left out, because {outcome.problem}.]"))
            elif not outcome.problem:
                self.settled.add((hash(outcome.copy or each.image), bounds))
                changes += [Change(each.number, outcome.note, outcome.copy)] if outcome.copy else []
        return changes

    def _log(self, changes: list[Change]) -> list[Change]:
        if changes:
            listed = [each._asdict() | {"copy": each.copy and _digest(each.copy)} for each in changes]
            self.session.append(FIT, {"format": FORMAT, "changes": listed})
        return changes

    def _next_recorded(self) -> list[Change]:
        recorded = getattr(self.llm.adapter(Recording.ROUTE), "recorded_so_far", None)
        due: list[Json] = recorded(self.session, FIT)[len(self.session.history.recall(FIT)) :] if recorded else []
        if not (recorded and due and due[0].get("format") == FORMAT):
            return []
        replaced = [
            each for each in recorded(self.session, event_types.HISTORY_REPLACE) if each.get("reason") == "image"
        ]
        messages = [Message.from_json(message) for each in replaced for message in each["messages"]]
        copies = {_digest(image): image for message in messages for image in message.images}
        return [Change(each["number"], each["note"], copies.get(each["copy"])) for each in due[0]["changes"]]


def _surplus(images: list[Placed], most: int | None) -> set[int]:
    """Return the numbers of the oldest images, if there are too many.

    Leaving an image out breaks the cached prefix, so images that the model has seen make room for many more at once.
    """
    if not most or len(images) <= most:
        return set()
    spare = [each for each in images if not each.is_asked]
    seen = min(sum(each.is_seen for each in spare), len(images) - (most + 1) // 2)
    return {each.number for each in spare[: max(seen, len(images) - most)]}


def _bounds(images: list[Placed], limits: ImageLimits) -> Bounds:
    side = min(limits.side, limits.many_side) if limits.many and len(images) > limits.many else limits.side
    size = limits.bytes
    if sum(min(each.size, size) for each in images) > limits.total_bytes:
        # Half of the total stays free, so that the next images do not break the cached prefix again.
        size = min(size, max(MIN_SHARE_BYTES, limits.total_bytes // (2 * len(images))))
    return Bounds(side, size, tuple(limits.formats))


def _digest(image: Image) -> str:
    return hashlib.sha256(f"{image.media_type} {image.data}".encode(errors="replace")).hexdigest()[:32]
