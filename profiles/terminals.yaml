# An overlay: adds the tools terminal and persistent_bash. For PowerShell, add a row tool-persistent-pwsh.
plugins:
  - {id: terminals, name: terminals-pty}
  - name: tool-terminal
  - name: tool-persistent-bash
