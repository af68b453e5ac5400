# An overlay: adds the tools ask_user and display.
plugins:
  - name: tool-ask-user
  - name: tool-display
