"""Reads profiles and merges them into rows. No plugin is imported here.

In reading order: `yaml_nodes` parses a file and `sources` orders the files as layers. `layers` merges them into `rows`,
with `row_updates` and `deny_lists`. `settings` validates a row's config, with `config_types`.
"""
