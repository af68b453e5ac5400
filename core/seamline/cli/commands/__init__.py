"""The commands that inspect a profile or a seam. Each is an entry point in the group `seamline.commands`."""
