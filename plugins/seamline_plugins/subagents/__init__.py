"""Providers of `subagents`: children in this process, and one module for each agent CLI."""
