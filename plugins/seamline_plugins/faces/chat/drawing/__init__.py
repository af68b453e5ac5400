"""Turns text from anywhere into inert rows of a given width. Nothing here touches the terminal."""
