"""A client of the Agent Client Protocol (ACP). Start reading at `driver`."""
