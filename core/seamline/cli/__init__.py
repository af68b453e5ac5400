"""The `seamline` command. Private: a subcommand is an entry point in `seamline.commands`."""
