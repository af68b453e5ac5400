import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import examples
from seamline import expand_variables

VARIABLES = {"SET": "${EMPTY} $${ }: #", "EMPTY": ""}
texts = st.lists(st.sampled_from([*"${}:-1é \n", "${", "$${", ":-", "${SET", "${EMPTY", "${UNSET", "SET"])).map("".join)


def as_the_manual_says(text):
    """Return the result, or None for an error."""
    if not text:
        return ""
    if text.startswith("${"):
        inside, closed, rest = text[2:].partition("}")
        name, has_default, default = inside.partition(":-")
        if not (closed and name.isascii() and name.isidentifier()) or "${" in default:
            return None
        first = VARIABLES.get(name) or default if has_default else VARIABLES.get(name)
    else:
        first, rest = ("${", text[3:]) if text.startswith("$${") else (text[0], text[1:])
    rest = as_the_manual_says(rest)
    return None if None in (first, rest) else first + rest


@examples(50)
@given(texts)
def test_any_text_is_expanded_as_the_manual_says_or_refused_with_the_fix(monkeypatch, text):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    if (expected := as_the_manual_says(text)) is None:
        with pytest.raises(ValueError, match=r"give a default|For the text itself"):
            expand_variables(text)
    else:
        assert expand_variables(text) == expected
