"""Providers of `shell`."""
