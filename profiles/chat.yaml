# A conversation in the terminal. It is what "seamline" runs with no task.
extends: interactive
plugins:
  - name: chat
