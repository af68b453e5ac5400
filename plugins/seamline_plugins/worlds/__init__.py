"""The rows that hold a world's connection, which its `fs` and `subprocess` providers share."""
