"""The tools that run command lines. Each tool is a separate plugin, and all format output in the same way."""
