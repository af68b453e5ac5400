# An overlay: uses a recorded session as the model, with no key. Set replay.session or replay.file.
plugins:
  - name: replay
  - id: agent-loop
    config:
      model: replay/recorded
      keep_session_model: false
