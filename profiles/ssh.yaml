# An overlay: files and commands move to another machine. Set ssh.host and ssh.workspace.
plugins:
  - name: ssh
  - {id: fs, name: fs-ssh}
  - {id: subprocess, name: subprocess-ssh}
