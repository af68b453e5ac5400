# An overlay: adds the route "vertex", for Gemini and Claude on Google Cloud. Needs the "vertex" extra.
plugins:
  - name: vertex
    config:
      routes:
        vertex:
          location: ${GOOGLE_CLOUD_LOCATION:-global}
          compat: {web_search: true}
