# An agent with six tools that works in the current folder. It has no face, which is a user interface.
extends: vendors
plugins:
  - {id: sessions, name: sessions-jsonl}
  - {id: fs, name: fs-local}
  - {id: subprocess, name: subprocess-local}
  - {id: shell, name: bash}
  - name: tool-fs
  - name: tool-bash
  - {id: user, name: user-unattended}
  - name: mask-keys
  - name: approvals
  - name: agent-loop
    config:
      model: openai/gpt-5.4
  - name: instructions
  - name: context-window
  - name: tool-search
  - name: same-world
  - name: same-rights
  - name: limits
  - name: call-repair
  - name: structured-output
  - name: answer-check
  - name: constrained-calls
  - name: compaction
  - name: environment
  - name: image-fallback
  - name: truncation-check
