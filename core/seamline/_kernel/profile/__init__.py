"""Reads profiles and merges them into rows. No plugin is imported here.

In reading order: `yaml_nodes`, `overrides`, `sources`, `rows` with `deny_lists`, and `settings` with `config_types`.
"""
