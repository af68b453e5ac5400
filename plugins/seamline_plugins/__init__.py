"""The shipped plugins. Most folders are named after a seam, and hold the plugins that belong to the seam.

`faces` has user interfaces, `commands` has subcommands, `hooks` runs other agents' hook files, `worlds` has the
connections that an `fs` and a `subprocess` provider share, and `_shared` has code that several plugins use.
"""
