"""Imported once by the fork server, to load the usual plugins and have pydantic build their models."""

import os
from unittest import mock

from seamline._harness.composing import compose
from seamline._harness.flags import Flags

with mock.patch.dict(os.environ, SEAMLINE_HOME=os.devnull):
    compose(Flags("headless", ["mock", "interactive"]))
