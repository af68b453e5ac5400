"""Providers of `fs`, and plugins that watch writes."""
