"""Providers of `lsp`."""
