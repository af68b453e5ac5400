"""Providers of `subprocess`."""
