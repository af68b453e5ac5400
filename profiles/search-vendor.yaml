# An overlay: lets Claude, GPT and Gemini search the web on their vendor's side, and cite what they find.
plugins:
  - name: vendor-search
