# An overlay: runs a small real model in this process, with no key. Needs the "embedded" extra.
plugins:
  - name: embedded
  - id: agent-loop
    config:
      model: embedded/default
      keep_session_model: false
      idle_timeout: 1800 # A CPU can take minutes to read a long prompt.
  - name: constrained-calls
    config: {always: [embedded/*]}
