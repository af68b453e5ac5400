import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline._util.screen import HEIGHT, WIDTH, Screen

MOVES = ["a", "bc", "é", "\r", "\b", "\r\n", "\x1b[1;32m", "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[A", "\x1b[2F"]
MOVES += ["\x1b[3G", "\x1b[2D", "\x1b[C", "\x1b[J", "\x1b[?25l", "\x1b]0;title\a", "\a"]
LARGE = ["x" * (WIDTH - 1), "y" * (2 * WIDTH + 1), "line\n" * (HEIGHT - 1), "\n" * (3 * HEIGHT), "\x1b]8;;a\x1b\\"]


def show(*pieces):
    screen = Screen()
    return "".join(map(screen.feed, pieces)) + screen.text


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a\tb  \n\n\0c", "a\tb  \n\n\0c"),
        ("\x1b[38:5:9mred\x1b(B\x1b[m\r\r\n", "red\n"),
        ("".join(f"\r{n:3}%" for n in range(101)) + "\n", "100%\n"),
        ("downloading\r\x1b[Kok", "ok"),
        ("N\bNA\bA_\bM", "NAM"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a 1%\nb 1%\n" + "\x1b[2A\x1b[2Ka 9%\n\x1b[2Kb 9%\n" * 500, "a 9%\nb 9%\n"),
        ("error\x1b[H\x1b[2J\x1b[3Jnext", "error\nnext"),
        ("\x1b]never ended\nstill here\x1b", "never ended\nstill here"),
        ("a\x1b[999999999999Cb", "a" + " " * 199 + "b"),
    ],
    ids=range(10),
)
def test_output_is_shown_as_on_a_terminal(written, shown):
    assert show(written) == show(*written) == shown


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MOVES), max_size=20).map("".join))
def test_the_text_agrees_with_a_full_emulator(written):
    pyte.Stream(emulator := pyte.Screen(80, 24)).feed(written)
    ours = "\n".join(line.rstrip() for line in show(written).split("\n"))
    assert ours.rstrip() == "\n".join(line.rstrip() for line in emulator.display).rstrip()


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MOVES + LARGE), max_size=15).map("".join), st.sampled_from([1, 3, 7, 500, 3000]))
def test_where_a_read_ends_makes_no_difference_and_the_screen_stays_small(written, size):
    screen = Screen()
    final = "".join(screen.feed(written[start : start + size]) for start in range(0, len(written), size))
    assert final + screen.text == show(written)
    assert screen.text.count("\n") < HEIGHT and max(map(len, screen.text.split("\n"))) <= WIDTH


@given(st.text("\x1b[]P\\;?0129mAKH\r\b\a\n x²"))
def test_no_escape_is_left_in_any_noise(noise):
    assert not set(show(noise) + show(*noise)) & set("\x1b\r\b\a")
