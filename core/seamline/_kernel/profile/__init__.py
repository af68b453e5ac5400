"""Reads profiles and merges them into rows. No plugin is imported here."""
