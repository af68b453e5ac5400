"""How long a fuzz test runs, and how it corrupts a good input."""

import json

from hypothesis import settings
from hypothesis import strategies as st

from rig.box import OUTER_ENV

TIMES = int(OUTER_ENV.get("FUZZ") or 1)  # FUZZ=N runs N times as many examples, unseeded.

_SCALARS = [None, True, False, 0, 1, 2, -1, 0.5, 2**63, 10**400, 1e308, float("inf"), float("nan")]
_TEXTS = ["", " ", "x", "7", "{}", "é\r\n\u2028🦩", "\ud83d", "\0", "\x1b[2J", "x" * 300]
_BYTES = [b"\n", b"\r", b"\n\n", b"\0", b"\xff", b"\xe2\x80", b"\xef\xbb\xbf", b'"', b"\\", b":", b"- ", b"[" * 2000]


def examples(count):
    return settings(max_examples=count * TIMES, derandomize=TIMES == 1, print_blob=True)


def _places(value):
    """Yield each nested list or mapping, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def mutated(draw, document, words=()):
    """Return a copy in which a few values are dropped, repeated, moved or given another type."""
    random, document = draw(st.randoms(use_true_random=False)), json.loads(json.dumps(document))
    for _ in range(draw(st.sampled_from([1, 1, 2, 3]))):
        if not (places := list(_places(document))):
            break
        (holder, key), (other, name) = random.choice(places), random.choice(places)
        odd = random.choice(random.choice([_SCALARS, _TEXTS, words or _TEXTS, [[], {}]]))
        value = random.choice([odd, odd, odd, [odd], {str(name): odd}, other[name], [holder[key]]])
        value = json.loads(json.dumps(value))
        match random.choice(["replace", "replace", "replace", "lose", "add"]):
            case "replace":
                holder[key] = value
            case "lose":
                del holder[key]
            case "add" if isinstance(holder, list):
                holder.insert(key, json.loads(json.dumps(random.choice(holder))))
            case "add":
                holder[odd if isinstance(odd, str) else str(name)] = value
    return document


@st.composite
def damaged(draw, content, pieces=()):
    """Return a copy in which a few runs of bytes are dropped, repeated or overwritten."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(content) + 1)))
        end = start + draw(st.sampled_from([0, 1, 1, 5, 50, len(content)]))
        filler = st.sampled_from([b"", content[start:end] * 2]) | st.sampled_from([*_BYTES, *pieces])
        content = content[:start] + draw(filler | st.binary(max_size=2)) + content[end:]
    return content
