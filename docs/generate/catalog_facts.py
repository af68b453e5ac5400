"""What the catalog's two sources lack or have wrong. Each fact is from its vendor's documentation or refusals."""

from fnmatch import fnmatchcase

_OPENAI_IMAGES = {"many": None, "side": 20_000, "bytes": 20_000_000, "total_bytes": 35_000_000, "count": 500}
_GEMINI_IMAGES = {"formats": ["png", "jpeg", "webp"], "many": None, "bytes": 7_000_000}
_PLAIN_IMAGES = {"formats": ["png", "jpeg"], "many": None}
_TOOLS_OR_THINKING = {"compat": {"thinking_with_tools": False}}  # Over Chat Completions, from GPT-5.4 on.
_NO_SEARCH = {"compat": {"web_search": False}}
_OLD_GEMINI = dict.fromkeys(["gemini-1.*", "gemini-2.*", "gemma*"], _NO_SEARCH)  # Not beside other tools.
_OLD_GPT = dict.fromkeys(["gpt-3*", "gpt-4-*", "gpt-4.1-nano*", "o1*", "o3-mini*"], _NO_SEARCH)

# Catalog entries for every id that matches, whether or not the sources have the model.
PATTERNS = {
    "openai": {"*": {"image_limits": _OPENAI_IMAGES}, **_OLD_GPT},
    "openai-chat": {"gpt-5.[4-9]*": _TOOLS_OR_THINKING, "gpt-[6-9]*": _TOOLS_OR_THINKING},
    "azure": {"*": {"image_limits": _OPENAI_IMAGES | {"count": 50}}, **_OLD_GPT},
    "anthropic": {"*": {"image_limits": {"count": 100, "total_bytes": 22_000_000}}, "claude-3-haiku*": _NO_SEARCH},
    "google": {"*": {"image_limits": _GEMINI_IMAGES}, **_OLD_GEMINI},
    "vertex": {
        "claude*": {"image_limits": {"count": 100}},
        "gemini*": {"image_limits": _GEMINI_IMAGES},
        "claude-3-haiku*": _NO_SEARCH,
        **_OLD_GEMINI,
    },
    "bedrock": {"*": {"image_limits": {"count": 20}}, "*anthropic.*": {"image_limits": {"count": 100}}},
    "xai": {"*": {"image_limits": _PLAIN_IMAGES | {"bytes": 10_000_000}}},
    "groq": {"*": {"image_limits": {"count": 5, "side": 5760, "bytes": 3_000_000}}},
    "mistral": {"*": {"image_limits": {"count": 8, "bytes": 10_000_000}}},
    "qianfan": {name: {"compat": {"thinking": "enable_thinking"}} for name in ("ernie*", "qwen*")},
    # OpenRouter lists hundreds of models with prices, so a refresh is better than a copy. It passes on cache marks.
    "openrouter": {"anthropic/*": {"compat": {"cache": "marks"}}},
    **{route: {"*": {"image_limits": _PLAIN_IMAGES}} for route in ("ollama", "llama-cpp", "lmstudio")},
}

_MAKERS = {"x-ai": "xai", "z-ai": "zai", "moonshotai": "kimi", "mistralai": "mistral"}
_MAKERS |= {name: name for name in ("anthropic", "deepseek", "google", "openai", "qwen")}
# Other keys of a route's file, which `seamline.llm.catalog` describes.
FILE_KEYS = {"openrouter": {"makers": _MAKERS}, "qianfan": {"lists_dollars": False}}

# Neither source has Qianfan. These entries are in LiteLLM's form, with no prices, since Baidu's prices are in yuan.
_QIANFAN = {
    "ernie-5.1": (119_000, 65_536, False),
    "deepseek-v4-pro": (1_000_000, 393_216, True),
    "glm-5.1": (198_000, 131_072, True),
    "glm-5.2": (1_000_000, 131_072, True),
    "glm-5.3": (1_000_000, 131_072, True),
    "qwen3.5-397b-a17b": (252_000, 65_536, True),
}
EXTRA_ENTRIES = {
    "qianfan": {
        id: {"max_input_tokens": window, "max_output_tokens": output, "supports_reasoning": reasons}
        for id, (window, output, reasons) in _QIANFAN.items()
    }
}

# Keys that replace those of LiteLLM's entries, by a pattern of ROUTE/ID. A later pattern wins.
_CORRECTIONS = {
    "xai/grok-*": {"reasoning_effort_levels": ["low", "medium", "high", "xhigh"]},
    "xai/grok-4.3*": {"reasoning_effort_levels": ["none", "low", "medium", "high"]},
    "xai/grok-4.5*": {"reasoning_effort_levels": ["low", "medium", "high"]},
    "xai/grok-build-latest": {"reasoning_effort_levels": ["low", "medium", "high"]},
    # These models think, but refuse any reasoning_effort.
    **{f"xai/grok-{name}*": {"reasoning_effort_levels": []} for name in ("4.20", "build-0", "code")},
    **{f"{route}/glm-4.5*": {"supports_reasoning": True} for route in ("zai", "zhipu")},
    "zhipu/glm-5.3*": {"reasoning_effort_levels": ["low", "high", "max"]},
}


def corrected(route, id, entry):
    for pattern, keys in _CORRECTIONS.items():
        if fnmatchcase(f"{route}/{id}", pattern):
            entry = entry | keys
    return entry
