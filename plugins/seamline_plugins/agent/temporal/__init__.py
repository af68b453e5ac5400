"""Runs turns on workers. Temporal picks the worker and retries. All other data goes through the session store.

1. The caller logs the start of the turn with a `protocol.TurnRequest`, and lends the session.
2. The caller sends a `Ticket`, which holds only ids, to the session's `workflow`.
3. A worker borrows the session, and runs the ordinary loop. The caller follows the log, and replies with notes.
4. If the worker's heartbeats stop, Temporal gives the ticket to another worker, which continues from the log.
"""
