"""The sandbox on Linux. A mount covers a path and not a pattern, so most of this finds the paths that need one."""
