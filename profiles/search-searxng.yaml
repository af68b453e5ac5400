# An overlay: adds the tool web_search, through your own SearXNG server.
plugins:
  - id: search
    name: search-searxng
    config:
      base_url: ${SEARXNG_URL:-http://localhost:8888}
  - name: tool-web-search
