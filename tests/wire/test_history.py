from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from seamline._util import NO_REPLY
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


@given(st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.booleans(), st.booleans()), max_size=8))
def test_a_reply_is_made_up_only_for_an_unanswered_message_wherever_the_requests_end(steps):
    kept, messages = {}, [Message("user", [Text("first")])]
    session = SimpleNamespace(memo=lambda key, make: kept.setdefault(key, make()))

    def sent(session):
        request = Request(route="r", model="m", messages=messages, session=session)
        return translated(request, CallIds(), lambda round: [round.message.as_json()], "plain")

    for number, (role, is_unanswered, ends_request) in enumerate(steps):
        messages.append(Message(role, [Text(f"m{number}")], is_unanswered=is_unanswered and role == "user"))
        if ends_request:
            assert sent(session) == sent(None)
    texts = [block["text"] for message in sent(session) for block in message["content"]]
    assert [text for text in texts if text[0] != "["] == [message.text for message in messages]
    assert texts.count(NO_REPLY) == sum(one.is_unanswered and next.role == "user" for one, next in pairwise(messages))
    assert [Message.from_json(message.as_json()).is_unanswered for message in messages] == [
        message.is_unanswered for message in messages
    ]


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
