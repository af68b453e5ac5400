# The default model. /setup in the chat rewrites this file. Any profile, config.yaml or flag wins over it.
plugins:
- id: agent-loop
  config:
    model: lab/saved
