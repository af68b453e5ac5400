# An overlay: adds the tool pwsh beside bash. Its branch isolates the shell seam, so other rows still use bash.
plugins:
  - id: powershell
    isolate: [shell]
    plugins:
      - name: pwsh
      - name: tool-pwsh
