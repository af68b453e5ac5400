# One task from the command line: the answer on stdout, progress on stderr.
extends: base
plugins:
  - {id: user, name: user-terminal}
  - name: headless
