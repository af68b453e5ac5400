# Nobody watches a batch, so a profile that would ask on the terminal must not.
plugins:
  - {id: user, name: user-unattended}
