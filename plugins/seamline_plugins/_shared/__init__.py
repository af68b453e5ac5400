"""Code that several shipped plugins share. Nothing here imports a plugin, and nothing here is public."""
