# An agent for a person to talk to, with no face. The profiles chat and web extend this profile.
extends: [base, skills, subagents, jobs, checkpoints, user-tools]
plugins:
  - {id: user, name: user-dialogue}
  - name: steering
  - name: diffs
  - name: slash-compact
  - name: slash-undo
