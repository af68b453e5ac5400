# An overlay: adds the tool web_fetch. Needs the "web" extra.
plugins:
  - name: web-fetch
  - name: tool-web-fetch
