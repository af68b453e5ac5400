# An overlay: the tool pwsh, beside bash. It has a shell seam of its own, so no other row need choose between the two.
plugins:
  - id: powershell
    isolate: [shell]
    plugins:
      - name: pwsh
      - name: tool-pwsh
