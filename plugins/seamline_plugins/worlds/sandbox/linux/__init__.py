"""The sandbox on Linux. A mount protects a path, not a pattern, so most of this code finds the paths to mount."""
