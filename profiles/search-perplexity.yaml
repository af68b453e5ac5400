# An overlay: adds the tool web_search, through Perplexity. Needs PERPLEXITY_API_KEY.
plugins:
  - {id: search, name: search-perplexity}
  - name: tool-web-search
