# An overlay: adds the tool web_search, through Exa. Needs EXA_API_KEY.
plugins:
  - {id: search, name: search-exa}
  - name: tool-web-search
