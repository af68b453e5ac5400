# An overlay: files and commands are in a sandbox at E2B.
plugins:
  - name: e2b
  - {id: fs, name: fs-e2b}
  - {id: subprocess, name: subprocess-e2b}
