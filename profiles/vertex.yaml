# An overlay: Gemini and Claude on Google Cloud, as the route "vertex". Needs the "vertex" extra.
plugins:
  - name: vertex
    config:
      routes:
        vertex:
          location: ${GOOGLE_CLOUD_LOCATION:-global}
