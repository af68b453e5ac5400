# A worker, which runs turns for callers that use the overlay "fleet". Needs the "fleet" extra.
extends: [base, skills, subagents, jobs, checkpoints, user-tools, postgres]
plugins:
  - {id: user, disabled: true} # Questions go to the caller.
  - name: diffs
  - name: slash-compact
  - name: slash-undo
  - name: temporal
  - name: worker
    config:
      optional_tools: [read, write, edit, grep, glob, bash, job, skill, subagent, ask_user, display]
