"""An OpenTelemetry collector on loopback, which decodes the real protobuf."""

from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from seamline.testing import ModelServer, Response


class Collector(ModelServer):
    def __init__(self):
        super().__init__()
        self.script(Response(headers={"content-type": "application/x-protobuf"}))
        self.endpoint = self.url.removesuffix("/v1")

    @property
    def bytes(self):
        return b"".join(request.content for request in self.received)

    @property
    def spans(self):
        batches = [ExportTraceServiceRequest.FromString(request.content) for request in self.received]
        found = [
            SimpleNamespace(
                raw=span,
                name=span.name,
                attributes=plain(span.attributes),
                error=plain(span.attributes).get("error.type"),
                resource=plain(source.resource.attributes),
            )
            for batch in batches
            for source in batch.resource_spans
            for span in source.scope_spans[0].spans
        ]
        return sorted(found, key=lambda span: span.raw.start_time_unix_nano)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self):
        """Return each span as "NAME" or "NAME: ERROR", followed by the list of its children if it has any."""
        spans = self.spans

        def under(place):
            lines = []
            for span in spans:
                trace, parent = span.raw.trace_id, span.raw.parent_span_id
                if place == ((trace, parent) if parent else None):
                    assert (span.raw.status.code == span.raw.status.STATUS_CODE_ERROR) == bool(span.error)
                    lines.append(f"{span.name}: {span.error}" if span.error else span.name)
                    lines += filter(None, [under((trace, span.raw.span_id))])
            return lines

        assert {span.raw.parent_span_id for span in spans} <= {b"", *(span.raw.span_id for span in spans)}
        return under(None)


def plain(pairs):
    return {pair.key: value_of(pair.value) for pair in pairs}


def value_of(value):
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [value_of(each) for each in value.array_value.values]
        case "kvlist_value":
            return plain(value.kvlist_value.values)
    return kind and getattr(value, kind)
