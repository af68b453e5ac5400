"""The terminal: keys in, and rows out. Nothing here knows of agents or sessions."""
