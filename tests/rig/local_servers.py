"""What self-hosted servers say of their model, as `pages` for the scripted server."""

from rig.server import json_reply


def pages(by_path):
    return {path: json_reply(value) for path, value in by_path.items()}


def listing(id="test-model", **fields):
    return {"object": "list", "data": [{"id": id, "object": "model", **fields}]}


def ollama(window, loaded_as="test-model:latest", **more):
    """With no `window`, the model is not loaded."""
    details = {"family": "llama", "parameter_size": "3.1B"}
    stored = {"name": "test-model:latest", "digest": "e8e7", "details": details, **more}
    running = [stored | {"name": loaded_as, "context_length": window}] if window else []
    models = listing("test-model:latest", owned_by="library")
    return pages({"/v1/models": models, "/api/tags": {"models": [stored]}, "/api/ps": {"models": running}})


def llama_cpp(props=None, **meta):
    models = listing("some.gguf", owned_by="llamacpp", meta={"n_ctx_train": 131_072, "n_params": 361_821_120, **meta})
    return pages({"/v1/models": models, "/props": {"default_generation_settings": props}})


def vllm(window):
    return pages({"/v1/models": listing(owned_by="vllm", max_model_len=window)})


def lm_studio(*windows):
    instances = [{"id": "test-model", "config": {"context_length": window}} for window in windows]
    model = {"key": "test-model", "params_string": "8x7B", "max_context_length": 32_768, "loaded_instances": instances}
    unknown = {"error": "Unexpected endpoint or method."}  # It comes with the status 200.
    return pages({"/v1/models": listing(), "/api/tags": unknown, "/api/v1/models": {"models": [model]}})


def older_lm_studio(window):
    described = listing(state="loaded", max_context_length=32_768, loaded_context_length=window)
    return pages({"/v1/models": listing(), "/api/v0/models": described})
