# An overlay: files and commands are confined to the workspace, and commands run without approval.
plugins:
  - name: sandbox
  - {id: fs, name: fs-sandbox}
  - {id: subprocess, name: subprocess-sandbox}
