# An overlay: keeps a copy of each file that the file tools change, for "seamline sessions undo".
plugins:
  - name: checkpoints
