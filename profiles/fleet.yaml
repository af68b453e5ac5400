# An overlay: stores sessions in PostgreSQL, and runs turns on workers. Needs the "fleet" extra.
extends: postgres
plugins:
  - name: temporal
  - {id: agent-loop, name: agent-temporal, keep_config: true}
  - {id: same-world, disabled: true} # The workers check the session's world.
