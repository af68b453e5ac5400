# An overlay for the profile "web": the Messages API answers the model seamline/agent with the whole agent.
plugins:
  - name: messages-agent
