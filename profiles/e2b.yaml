# An overlay: files and commands move to a virtual machine at E2B.
plugins:
  - name: e2b
  - {id: fs, name: fs-e2b}
  - {id: subprocess, name: subprocess-e2b}
