# An agent for editors, which speaks the Agent Client Protocol on stdio. Needs the "acp" extra.
extends: [base, user-tools]
plugins:
  - {id: user, name: acp-server} # This face also asks the user questions through the editor.
  - name: mcp-sessions
