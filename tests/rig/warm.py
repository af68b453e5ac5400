"""What the parent of forked commands does once: it imports the usual plugins, and has pydantic build their models."""

import os
from unittest import mock

from seamline.harness.seams import SEAMS
from seamline.kernel.compose import compose
from seamline.kernel.flags import Flags

with mock.patch.dict(os.environ, SEAMLINE_HOME=os.devnull):
    compose(Flags("headless", ["mock", "interactive"]), SEAMS)
