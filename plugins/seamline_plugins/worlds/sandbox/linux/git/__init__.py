"""Lets commands use git, but not destroy its history or plant a program that git would run outside the sandbox.

The sandbox never writes to a real git folder. A private copy is mounted in its place, and borrows the real objects
read-only. `copy` exports the safe changes to the real folder, and imports all of the user's changes. A repository
that a command creates has no copy at first, so `sanitize` disables whatever git would run from that repository.
"""
