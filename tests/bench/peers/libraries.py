"""floor.py, after the least use of the libraries that plugins and profiles are built on. It has none of Seamline."""

import gc

gc.set_threshold(100_000)  # As the command does.

from importlib import metadata  # noqa: E402

import httpx_sse  # noqa: E402, F401
import pluggy  # noqa: E402, F401
import pydantic  # noqa: E402
import yaml  # noqa: E402


class Config(pydantic.BaseModel):
    steps: int = pydantic.Field(1, ge=1)


Config.model_validate(yaml.load("steps: 2", yaml.CSafeLoader))
Config.model_json_schema()
metadata.entry_points(group="seamline.plugins")

import floor  # noqa: E402, F401

gc.freeze()
