"""The route that --base-url adds, for a server that no profile names."""

ADHOC_ROUTE = "adhoc"


def qualify_adhoc(id: str | None) -> str:
    """Return ROUTE/ID for a model on that server. All of `id` is the id, or "openai/gpt-oss" would go to a vendor.

    With no id, the result is the `model` setting that --base-url leaves when --model is not given.
    """
    return f"{ADHOC_ROUTE}/{id or ''}"
