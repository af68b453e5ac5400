"""The table of broken providers."""

FAULTS = {}


def breaks(rule, finding):
    """Register a provider that must fail the suite's `rule`, with `finding` in the message."""

    def register(provider):
        FAULTS[provider.__name__] = provider
        provider.rule, provider.finding = f"test_{rule}", finding
        return provider

    return register
