"""A client of the Agent Client Protocol.

The `driver` talks over a `link`, and picks among the session's `choices`. A `turn` makes events of what it hears, with
`calls` for the tools, and `permissions` says what a call needs leave for.
"""
