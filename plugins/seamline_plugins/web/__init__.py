"""Providers of `web`."""
