# An overlay: sends OpenTelemetry spans for turns, model calls and tools, over OTLP. Needs the "otel" extra.
plugins:
  - name: otel
