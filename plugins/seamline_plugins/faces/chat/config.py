"""The chat's settings, and the names and descriptions of its built-in commands."""

from pydantic import Field

from seamline import PluginConfig

BUILT_IN_COMMANDS = {
    "model": "Choose the model for this session. A changed config is read first.",
    "thinking": "Choose how much the model thinks.",
    "new": "Start a new session.",
    "resume": "Go on with an earlier session.",
    "fork": "Go on with a copy of this session, or of the one with this id.",
    "seams": "Show which plugins provide and use each seam, or the one with this name.",
    "reload": "Read the config and the plugins again.",
    "setup": "Choose the default model.",
    "help": "Show the commands and the keys.",
    "quit": "Leave the chat.",
}


class Config(PluginConfig):
    bell: bool = Field(False, description="Ring the terminal's bell at a question, and when a turn ends.")
    plain: bool = Field(False, description="Whole lines only, with no animation or colour, for screen readers.")
