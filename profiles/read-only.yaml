# An overlay: the sandbox, in which neither a tool nor a command can change the workspace.
extends: sandbox
plugins:
  - {id: sandbox, config: {read_only: true}}
