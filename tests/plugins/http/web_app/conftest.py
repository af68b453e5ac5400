from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rig.browser import chromium


@pytest.fixture(scope="module")
def browsing():
    """Playwright runs an event loop in its thread, which must not be the thread of the other tests' loops."""
    with ThreadPoolExecutor(1) as thread:
        stack = ExitStack()
        yield thread, thread.submit(stack.enter_context, chromium()).result()
        thread.submit(stack.close).result()
