# A conversation in the terminal. "seamline" runs this profile when you give no task.
extends: interactive
plugins:
  - name: chat
