"""Providers of `sessions`."""
