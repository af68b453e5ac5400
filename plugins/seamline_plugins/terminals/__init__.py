"""Providers of `terminals`."""
