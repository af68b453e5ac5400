# An overlay: adds the tool job, which runs commands in the background.
plugins:
  - name: tool-jobs
