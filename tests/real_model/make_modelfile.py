"""Print the Modelfile with which Ollama serves a SmolLM model with tools, and with thinking off.

Ollama cannot run a Jinja template. So SmolLM3's published template is rendered around placeholders, which are then
replaced by actions of Go's templates. SmolLM2 has the same ChatML turns, and borrows SmolLM3's words about tools.

Needs jinja2 and huggingface_hub.
Usage: python make_modelfile.py 135M|3B MODEL.gguf
"""

import re
import sys
from pathlib import Path

import jinja2
from huggingface_hub import hf_hub_download

END = "<|im_end|>\n"
SYSTEM = "{{ if .System }}{{ .System }}{{ else }}You are a helpful assistant.{{ end }}"
TOOLS = "{{ range .Tools }}{{ json .Function }}\n{{ end }}"
CALL = '<tool_call>\n{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}\n</tool_call>'


def published_parts():
    """Return the text before the system prompt, the text about tools, and the opening of a reply."""
    source = Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()
    source = re.sub(r"{% (end)?generation %}", "", source)  # Only transformers knows these tags.
    rendered = (
        jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
        .from_string(source)
        .render(
            messages=[{"role": "system", "content": "@SYSTEM"}],
            tools=["@TOOLS"],
            enable_thinking=False,
            add_generation_prompt=True,
            strftime_now=lambda _: "@DATE",
        )
    )
    rendered = re.sub(".*@DATE\n", "", rendered)  # With a date, results would change from day to day.
    header, _, rest = rendered.partition("@SYSTEM\n\n")
    tools, _, opening = rest.partition(END)
    return header, tools.replace("@TOOLS\n", TOOLS), opening


def main(size, model):
    header, tools, opening = published_parts()
    if size != "3B":
        header, opening = "<|im_start|>system\n", "<|im_start|>assistant\n"
    template = [
        header + SYSTEM + "\n\n{{ if .Tools }}" + tools + "{{ end }}" + END,
        '{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user\n{{ .Content }}' + END,
        '{{ else if eq .Role "tool" }}<|im_start|>user\n<tool_response>\n{{ .Content }}\n</tool_response>' + END,
        '{{ else if eq .Role "assistant" }}' + opening + "{{ .Content }}",
        "{{ if .ToolCalls }}{{ range .ToolCalls }}" + CALL + "{{ end }}{{ end }}" + END,
        "{{ end }}{{ end }}" + opening,
    ]
    print(f"FROM {model}\nPARAMETER stop {END}PARAMETER repeat_penalty 1")
    if size != "3B":
        print("PARAMETER num_thread 1")  # Several threads spin while they wait for a core that another test is using.
    print(f'TEMPLATE """{"".join(template)}"""')


if __name__ == "__main__":
    main(*sys.argv[1:])
