# An overlay: the tool web_search, through a SearXNG server of your own.
plugins:
  - id: search
    name: search-searxng
    config:
      base_url: ${SEARXNG_URL:-http://localhost:8888}
  - name: tool-web-search
