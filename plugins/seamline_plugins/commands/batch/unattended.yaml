# Nobody watches a batch, so it must never ask a question on the terminal.
plugins:
  - {id: user, name: user-unattended}
