from hypothesis import given
from hypothesis import strategies as st

from seamline.diffs import MAX_LINES, diff
from seamline.text import inert

lines = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"\xe9", b"\x1b", b"c" * 200]), max_size=50).map(b"".join)


@given(lines, lines)
def test_a_diff_is_short_and_inert_and_empty_only_if_nothing_differs(now, then):
    shown = diff(now, then)
    assert bool(shown) == (now != then) and len(shown) <= MAX_LINES + 1
    assert all(line == inert(line) and "\n" not in line and len(line) < 700 for line in shown)


def test_a_diff_of_a_long_file_shows_only_what_changes():
    rows = [b"%d\n" % number for number in range(1, 9000)]
    shown = diff(b"".join(rows), b"".join([*rows[:4999], b"new\n", *rows[4999:]]))
    assert shown == ["@@ line 4998", " 4998", " 4999", "+new", " 5000", " 5001"]
    assert diff(b"".join(rows), b"".join([b"new\n", *rows[:-1]])) == ["@@ line 1", "+new", " 1", " 2", "[and more]"]
