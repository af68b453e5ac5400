# An agent for a person to talk to, and no face. The profiles chat and web build on it.
extends: [base, skills, subagents, jobs, checkpoints, user-tools]
plugins:
  - {id: user, name: user-dialogue}
  - name: steering
  - name: diffs
  - name: slash-compact
  - name: slash-undo
