"""Subcommands that use the agent and the subagents. They are built on `seamline.cli`, as any package's can be."""
