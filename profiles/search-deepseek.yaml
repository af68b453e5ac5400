# An overlay: adds the tool web_search, through DeepSeek. Needs DEEPSEEK_API_KEY.
plugins:
  - {id: search, name: search-deepseek}
  - name: tool-web-search
