# An overlay: uses a scripted model, for tests. Set mock.replies.
plugins:
  - name: mock
  - id: agent-loop
    config:
      model: mock/scripted
      keep_session_model: false
