"""Turns that run on workers. Temporal says which worker, and when to try another. All else goes through the store.

1. The caller logs the start of the turn, with its `order`, and lends the session.
2. It gives a ticket, which holds only ids, to the session's `workflow`.
3. A worker borrows the session, and runs the ordinary loop. The caller follows the log, and sends notes.
4. If the worker falls silent, Temporal gives the ticket to another, which goes on from the log.
"""
