"""What the parent of forked commands does once: it imports the usual plugins, and has pydantic build their models."""

import os
from unittest import mock

from seamline._harness.flags import Flags, compose

with mock.patch.dict(os.environ, SEAMLINE_HOME=os.devnull):
    compose(Flags("headless", ["mock", "interactive"]))
