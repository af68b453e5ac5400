"""The terminal: keys come in, and rows go out. Nothing here knows about agents or sessions."""
