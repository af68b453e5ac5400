# A server with the web app, the session API and an Anthropic Messages API. Needs the "server" extra.
extends: interactive
plugins:
  - name: server
  - name: session-api
  - name: web-app
  - name: messages-api
