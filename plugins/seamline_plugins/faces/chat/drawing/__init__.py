"""Turns untrusted text into rows of a given width that are safe to print. Nothing here touches the terminal."""
