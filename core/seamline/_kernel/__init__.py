"""Turns profiles into a running tree of plugins. Private: the public names are exported by `seamline`.

In reading order:

    nodes      YAML, with the file and line of every value
    variables  ${NAME} in values
    packages   the plugins and profiles of installed packages
    sources    finding a profile, and reading the files that it extends
    flags      command-line flags as one more layer
    rows       merging the layers into one tree of rows (with `deny_lists`)
    plugins    importing the plugin that a row names
    settings   a row's config, checked against the plugin's own model (with `shapes`)
    registry   the routes and middleware of a seam
    context    what a plugin's `apply` is given
    compose    calling every `apply`; `wiring` and `guards` then check the result
    tree       the result, which can be inspected or started; `running` keeps it so, and `leaving` ends it

Beside those stand `errors`, `secrets`, `home`, `extras` and `version`; and `face` and `stdin`, for what a face gets.
"""
