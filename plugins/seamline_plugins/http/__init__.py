"""Plugins that add routes to the `http` seam, which the `server` face serves."""
