"""Compares globs with the library wcmatch, which has the same syntax but backtracks."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from wcmatch import glob

from seamline.fs import glob_matcher

PIECES = ["a", "b", ".", "*", "*", "?", "[ab]", "[!a]", "[a-c]", "[]a]", "[[:alpha:]]", "{a,b}", "{a/b,}", "\\*", "é"]
names = st.just("**") | st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
plain = st.sampled_from(["a", "b", "ab", "aba", ".a", "*", "é"])


def paths(names):
    ends = st.sampled_from(["", "", "", "/"])
    return st.tuples(ends, st.lists(names, min_size=1, max_size=4).map("/".join), ends).map("".join)


@settings(max_examples=300)
@given(paths(names), st.lists(paths(plain) | plain.map("../{}".format), min_size=8, max_size=8))
def test_a_glob_matches_what_wcmatch_matches(pattern, candidates):
    assume("***" not in pattern)  # As in git, *** means ** here.
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX
    assert list(filter(glob_matcher(pattern), candidates)) == glob.globfilter(candidates, pattern, flags=flags)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("*a" * 50 + "*b", "a" * 250), ("**/a/" * 50 + "b", "a/" * 250), ("**/*a*a*/" * 20 + "b", "aaaa/" * 99)],
    ids=["stars", "folders", "both"],
)
def test_many_stars_do_not_backtrack(pattern, path):
    assert not glob_matcher(pattern)(path) and glob_matcher(pattern)(path + "b")


@pytest.mark.parametrize(
    "pattern", ["{a,b}" * 40, "{1..99999999999}", "{" * 1500, "*a" * 9999, "{a,b}" * 9 + "*a" * 500]
)
def test_a_glob_that_is_too_large_is_refused(pattern):
    with pytest.raises(ValueError, match="the glob is too large"):
        glob_matcher(pattern)
