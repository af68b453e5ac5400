"""The shipped plugins. A folder is named after the seam that its plugins provide or wrap, with five exceptions.

`faces` has user interfaces, `commands` has subcommands, `hooks` runs other agents' hook files, `worlds` has the
connections that an `fs` and a `subprocess` provider share, and `_shared` has code that several plugins use.
"""
