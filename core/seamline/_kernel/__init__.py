"""Turns profiles into a running tree of plugins. The kernel knows no particular seam and no particular row.

In reading order:

    profile/   reads the YAML files, and merges them into rows
    packages   finds the plugins and profiles of installed packages
    plugins    imports the plugin that a row names
    registry   holds the routes and middleware of a seam
    tree       the composed profile, which can be inspected or started
    context    what a plugin's `apply` receives
    compose    calls every `apply`; `checks` and `guards` then check the result
    running    keeps a started tree alive while it is in use
"""
