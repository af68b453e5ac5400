"""Providers of `agent`, and the middleware around turns and steps."""
