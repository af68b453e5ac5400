"""The tools that run command lines. Each is a plugin of its own, and they show output in one way."""
