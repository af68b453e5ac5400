# An overlay: adds the tool subagent, and the agents that it can hand a task to. An agent's name is its row's id.
plugins:
  - {id: spawn, name: subagent-spawn}
  - {id: fork, name: subagent-fork}
  - {id: acp, name: subagent-acp}
  - {id: seamline, name: subagent-seamline}
  - name: agent-cli-*
  - name: subagent-limits
  - name: tool-subagent
