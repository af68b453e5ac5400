"""Providers of `skills`."""
