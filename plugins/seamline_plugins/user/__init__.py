"""Providers of `user`, and the approval policy."""
