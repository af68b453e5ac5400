"""floor.py, plus minimal use of the libraries that plugins and profiles need. It imports nothing of Seamline."""

import gc
import sys

if sys.argv[-1] == "1":  # The command, which runs one session, does this too. Harness, which runs many, does not.
    gc.set_threshold(100_000)

from importlib import metadata

import httpx_sse  # noqa: F401
import pluggy  # noqa: F401
import pydantic
import yaml


class Config(pydantic.BaseModel):
    steps: int = pydantic.Field(1, ge=1)


Config.model_validate(yaml.load("steps: 2", yaml.CSafeLoader))
Config.model_json_schema()
metadata.entry_points(group="seamline.plugins")

import floor  # noqa: E402, F401

gc.freeze()
