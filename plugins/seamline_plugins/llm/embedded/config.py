from pydantic import Field

from seamline import PluginConfig


class Config(PluginConfig):
    model: str = Field(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        description='What "embedded/default" means: an id on Hugging Face, or a folder, with safetensors weights.',
    )
    quantization: str = Field("Q4K", description='As mistral.rs names it, or "none".')
    chat_template: str | None = Field(None, description="A Jinja file, instead of the model's own template.")
    max_tokens: int = Field(1024, ge=1, description="Where a request sets no limit. Small models can ramble for ever.")
