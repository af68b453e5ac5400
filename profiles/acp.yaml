# An agent for editors, over the Agent Client Protocol on stdio. Needs the "acp" extra.
extends: [base, user-tools]
plugins:
  - {id: user, name: acp-server} # The face, which also puts questions to the editor.
  - name: mcp-sessions
