# An overlay: sessions are in PostgreSQL, and workers run the turns. Needs the "fleet" extra.
extends: postgres
plugins:
  - name: temporal
  - {id: agent-loop, name: agent-temporal, keep_config: true}
  - {id: same-world, disabled: true} # The workers check that.
