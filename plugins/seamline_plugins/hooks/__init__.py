"""Plugins that run hooks."""
