"""Lets commands use git without being able to destroy its history, or to leave it a program to run outside.

The sandbox never writes to a real git folder. A private copy is mounted in its place, which borrows the real objects
read-only. `copy` carries what is safe from the copy to the real folder, and all of the user's changes the other way.
A repository that a command makes has no copy at first, so `disarm` takes out of it whatever git would run.
"""
