# An overlay: the tool job, for commands in the background.
plugins:
  - name: tool-jobs
