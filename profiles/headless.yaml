# Runs one task from the command line. The answer goes to stdout, and progress goes to stderr.
extends: base
plugins:
  - {id: user, name: user-terminal}
  - name: headless
