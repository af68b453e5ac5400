"""The chat's settings, and the names and descriptions of its built-in commands."""

from pydantic import Field

from seamline import PluginConfig

BUILT_IN_COMMANDS = {
    "model": "Choose the model for this session. Reloads first if the config has changed.",
    "thinking": "Choose how much the model thinks.",
    "new": "Start a new session.",
    "resume": "Continue an earlier session.",
    "fork": "Continue in a copy of this session, or of the session with the given id.",
    "seams": "Show which plugins provide and use each seam, or one named seam.",
    "reload": "Read the config and the plugins again.",
    "setup": "Choose the default model.",
    "help": "Show the commands and the keys.",
    "quit": "Leave the chat.",
}


class Config(PluginConfig):
    bell: bool = Field(False, description="Ring the terminal's bell at a question, and when a turn ends.")
    plain: bool = Field(False, description="Use plain output for screen readers: no animation or colour.")
