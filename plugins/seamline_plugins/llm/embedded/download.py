"""Downloads a model's files, after saying how large they are."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, set_client_factory, snapshot_download
from huggingface_hub.utils import _http, disable_progress_bars  # type: ignore[attr-defined]
from pydantic import ByteSize

from seamline import SeamlineError
from seamline._util import logger
from seamline.llm import LlmError
from seamline.network import make_client, proxy_for
from seamline.text import one_line

CONNECT_SECONDS = 30
_FILES = ["*.json", "*.jinja", "model*.safetensors"]
_SUBFOLDERS = ["*/*"]


def model_folder(model: str) -> str:
    if os.path.isdir(folder := os.path.expanduser(model)):
        return folder
    marker = Path(constants.HF_HUB_CACHE, "models--" + model.replace("/", "--"), ".seamline-complete")
    if marker.exists():
        with suppress(OSError):  # A downloaded model needs no network.
            return snapshot_download(model, allow_patterns=_FILES, ignore_patterns=_SUBFOLDERS, local_files_only=True)
    try:
        folder = _download(model)
        marker.touch()
    except SeamlineError:
        raise
    except Exception as error:
        raise _download_error(model, _describe(error)) from error
    return folder


def _use_our_client() -> None:
    library = vars(_http).get("httpx2") or vars(_http)["httpx"]  # The library changed in huggingface-hub 2.
    hooks = {"request": [_http.hf_request_event_hook]}
    timeout = library.Timeout(None, connect=CONNECT_SECONDS)
    set_client_factory(lambda: make_client(library.Client, event_hooks=hooks, follow_redirects=True, timeout=timeout))
    # Xet is a faster way to download, with a client of its own that reads these variables differently.
    if proxy_for(constants.ENDPOINT) or any(re.fullmatch(r"\w+_CA_(BUNDLE|CERTS)", name) for name in os.environ):
        constants.HF_HUB_DISABLE_XET = True


def _describe(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, LlmError):
            return cause.message.rstrip(".")
        cause = cause.__cause__
    return f"{type(error).__name__}: {one_line(str(error), 300)}"


def _download(model: str) -> str:
    _use_our_client()
    with disable_progress_bars():
        files = snapshot_download(model, allow_patterns=_FILES, ignore_patterns=_SUBFOLDERS, dry_run=True)
    if not any(file.filename.endswith(".safetensors") for file in files):
        raise _download_error(model, "it has no weights in safetensors format")
    if size := sum(file.file_size or 0 for file in files if file.will_download):
        os.makedirs(cache := constants.HF_HUB_CACHE, exist_ok=True)
        if (free := shutil.disk_usage(cache).free) < size:
            raise _download_error(model, f"it needs {_format_size(size)}, and {cache} has {_format_size(free)} free")
        note = "Downloading %s, %s, to %s. This happens once; Ctrl-C stops it."
        logger.warning(note, model, _format_size(size), cache)
    return snapshot_download(model, allow_patterns=_FILES, ignore_patterns=_SUBFOLDERS)


def _format_size(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")


def _download_error(model: str, cause: str) -> SeamlineError:
    return SeamlineError(
        "DOWNLOAD",
        f"cannot get the model {model} from Hugging Face ({cause}).\n"
        "  Check the id and the network, and try again. A gated model needs HF_TOKEN; HF_HOME moves the cache.\n"
        "  Or use a folder that you have: --set embedded.model=FOLDER\n"
        "  Or use another model: --model ROUTE/MODEL, or make run MODEL=ROUTE/MODEL",
    )
