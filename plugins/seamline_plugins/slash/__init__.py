"""Plugins that add commands, such as `/undo`, to the chat and the web app."""
