"""Fits a session's images to the model's limits before each request, and deals with images that a server refuses.

Otherwise one bad image would make every later request of the session fail.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable

from seamline import Context, hookimpl
from seamline.agent import Step
from seamline.llm import Llm, LlmError, Reply
from seamline_plugins.agent.image_fallback.fitting import Fitter
from seamline_plugins.agent.image_fallback.history import Change, Placed, apply_changes, find_images, restore, warn_of

inject = ["agent", "llm"]

NextStep = Callable[[Step], Awaitable[Reply]]
_ABOUT_IMAGES = r"(?i)(?<![a-z])(image|vision|multi-?modal)|图片|图像"
_ABOUT_COUNT = r"(?i)too many image|number of image|(at most|up to|maximum of|more than) \d+ image|\d+ images"
_TAKES_NONE = r"(?i)image input is not supported|not support (image input|images|vision)|not a multi-?modal"
_ABOUT_BYTES = r"answered 413(?!.*token)"
_REFUSALS = ("UNSUPPORTED", "BAD_REQUEST", "SERVER", "MODEL_NOT_FOUND", "CONTENT_FILTER", "CONTEXT_OVERFLOW")
_LARGE_REQUEST_BYTES = 500_000  # Of images. Below this, text is the likelier cause of a request that is too large.
_NOTE = "[The image was left out, because the model refused it.]"


class ImageFallback:
    def __init__(self, llm: Llm) -> None:
        self.llm = llm

    async def __call__(self, step: Step, next: NextStep) -> Reply:
        if not (images := find_images(step)):
            return await next(step)
        fitter = Fitter.of(self.llm, step.session)
        if changes := await fitter.fit_to_model(step.template, images):
            apply_changes(step.session, changes)
            warn_of(changes)
        try:
            return await next(step)
        except LlmError as error:
            return await _retry(step, next, fitter, error)


async def _retry(step: Step, next: NextStep, fitter: Fitter, error: LlmError) -> Reply:
    """Ask again with each remedy in turn. A remedy that does not help is undone, so no image is lost in vain."""
    images = find_images(step)
    async for changes in _remedies(error, images, fitter):
        originals, replies = apply_changes(step.session, changes), step.session.history.steps
        try:
            return await next(step)
        except LlmError as again:
            if again.code not in _REFUSALS:
                raise
            error = again
        finally:
            if step.session.history.steps > replies:  # The model has replied, even if the step was then cancelled.
                warn_of(changes)
            else:
                restore(step.session, originals)
    if error.code != "UNSUPPORTED" and _is_about_images(error) and any(each.is_asked for each in images):
        advice = "Send another image, or choose another model. Later turns go on without an image that is refused."
        raise error.reworded(f"{error.message}\n  {advice}")
    raise error


def _is_about_images(error: LlmError) -> bool:
    return error.code in _REFUSALS and bool(re.search(_ABOUT_IMAGES, error.message))


async def _remedies(error: LlmError, images: list[Placed], fitter: Fitter) -> AsyncIterator[list[Change]]:
    """Yield the changes to try, starting with those that lose the least.

    The user's images of this turn are never left out, since an answer without them would pass for a success.
    """
    is_too_large = bool(re.search(_ABOUT_BYTES, error.message)) and sum(e.size for e in images) > _LARGE_REQUEST_BYTES
    is_blamed = is_too_large or (_is_about_images(error) and error.code != "CONTEXT_OVERFLOW")
    if not (is_blamed or error.code == "BAD_REQUEST"):
        return
    is_too_many = is_blamed and bool(re.search(_ABOUT_COUNT, error.message))
    seen, unseen = [each for each in images if each.is_seen], [each for each in images if not each.is_seen]
    tried: list[list[Change]] = [[]]
    takes_no_copy = error.code in ("UNSUPPORTED", "CONTENT_FILTER") or re.search(_TAKES_NONE, error.message)
    if is_blamed and not (is_too_many or takes_no_copy):
        for group in (unseen, images):
            if (changes := await fitter.shrink(group, tried)) not in tried:
                tried.append(changes)
                yield changes
    if is_too_many or is_too_large:
        groups = [seen, images]
    else:  # Unless the error is about images, trust those that this model has accepted before.
        groups = [unseen, [each for each in images if not each.is_accepted], images if is_blamed else []]
    for group in groups:
        if (changes := [Change(each.number, _NOTE) for each in group if not each.is_asked]) not in tried:
            tried.append(changes)
            yield changes


@hookimpl
def apply(ctx: Context) -> None:
    ctx.on("agent/step", ImageFallback(ctx.llm))
