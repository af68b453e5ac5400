from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from seamline.llm import Message, Request, Text
from seamline.text import to_json
from seamline.wire import CallIds, bound, translated
from seamline.wire.history import Encoded, encode

leaves = st.none() | st.integers() | st.sampled_from(["", 'é"\n', "half \ud83d"])
objects = st.dictionaries(st.text(max_size=2), leaves | st.lists(leaves, max_size=2), max_size=2)
lists = st.lists(leaves | objects | objects.map(Encoded), max_size=3)


@given(st.dictionaries(st.text(max_size=2), leaves | objects | lists, max_size=3) | lists)
def test_a_body_is_the_same_whichever_of_its_objects_were_encoded_before(body):
    assert encode(body) == to_json(body)


def test_a_session_translates_each_message_once_until_what_came_before_it_changes():
    kept, seen = {}, []
    session = SimpleNamespace(memo=lambda key, make: kept.setdefault(key, make()))

    def translate(round):
        seen.append(round.message.text)
        yield {"said": round.message.text}

    def request(words):
        messages = [Message(("user", "assistant")[at % 2], [Text(word)]) for at, word in enumerate(words)]
        return Request(route="r", model="m", messages=messages, session=session)

    for words in ("a", "abc", "xbc"):
        assert translated(request(words), CallIds(), translate, "plain") == [{"said": word} for word in words]
    assert "".join(seen) == "abcxbc"

    seen.clear()
    asked = [("a", "old"), ("abc", "old"), ("abc", "new")]
    bindings = {bound(request(words), CallIds(), translate, "bound", opening)[1] for words, opening in asked}
    assert "".join(seen) == "abcabc" and len(bindings) == 3
