"""Helpers and fake servers that the tests share."""
