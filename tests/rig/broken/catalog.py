FAULTS = {}


def breaks(rule, finding):
    def note(provider):
        FAULTS[provider.__name__] = provider
        provider.rule, provider.finding = f"test_{rule}", finding
        return provider

    return note
