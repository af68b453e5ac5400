"""The route that --base-url adds, for a server that no profile names."""

ADHOC_ROUTE = "adhoc"


def qualify_adhoc(id: str | None) -> str:
    """Return ROUTE/ID for a model on the --base-url server, so that an id like "openai/gpt-oss" reaches no vendor.

    With no id, return the `model` setting that results from --base-url without --model.
    """
    return f"{ADHOC_ROUTE}/{id or ''}"
