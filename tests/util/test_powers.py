"""`covers` and `overlaps` must err only towards more power. The matchers that enforce the rules are the reference."""

from itertools import product
from random import Random

import pytest

from seamline._util.powers.matching import PowerIndex, allowed_targets, covers, overlaps
from seamline.powers import Power, Region, escape_path
from seamline.sessions import Permit
from seamline_plugins.user.approvals.rules import Rules

NAMES = "a", "b", "ab.c"
NAME_GLOBS = [*NAMES, *NAMES, "*", "**", "a*", "*.c", "?", "[ab]", "{a,b}"]
WORDS = "a", "ab", "-x", "/bin/a"
WORD_GLOBS = [*WORDS, *WORDS, "*", "a*", "*b", "'?'", "'[ab]'", "/bin/*", "*bin*"]


def random_path_rule(random, workspace):
    start = random.choice(["", "", "", "./", "../", "~/", f"{escape_path(workspace)}/"])
    return start + "/".join(random.choices(NAME_GLOBS, k=random.randint(1, 3))) + random.choice(["", "", "", "/"])


def matches(rule, permit):
    rules = Rules.model_construct(**{rule.kind: [rule.target]})
    return bool(rules.find_denying_rule(permit) if rule.gate == "denied" else rules.allows(permit))


@pytest.fixture(params=["b", "w[1]"])
def workspace(box, request):
    (folder := box.home / "a" / request.param).mkdir(parents=True)
    return str(folder)


def path_permits(box, workspace):
    inner = ["/".join(names) for length in (1, 2, 3) for names in product(NAMES, repeat=length)]
    paths = {f"{folder}/{each}" for folder in (workspace, box.home / "a", box.home, box.root) for each in inner}
    return [Permit("read", path, "", workspace=workspace) for path in sorted(paths - {workspace, f"{box.home}/a"})]


def check_rules(kind, texts, permits, workspace=""):
    rules = [
        Power(kind, text, gate, through="sessions", workspace=workspace)
        for text, gate in product(dict.fromkeys(texts), ["unasked", "denied"])
    ]
    matched = {rule: {each.target for each in permits if matches(rule, each)} for rule in rules}
    index, covered, apart = PowerIndex(rules), 0, 0
    for narrow in rules:
        # An opening is never asked whether it covers a denial.
        candidates = [each for each in rules if each.gate == "denied" or narrow.gate != "denied"]
        found = {wide for wide in candidates if covers(wide, narrow)}
        assert not [each[1:3] for each in found - {*index.covering(narrow)}], narrow[1:3]
        for wide in candidates:
            if wide in found:
                covered += wide.target != narrow.target
                assert matched[narrow] <= matched[wide], (wide[1:3], narrow[1:3])
            if not overlaps(wide, narrow):
                apart += 1
                assert not matched[narrow] & matched[wide], (wide[1:3], narrow[1:3])
    assert covered > 10
    assert apart > 10


def test_path_rules_are_compared_soundly(box, workspace):
    random = Random(0)
    texts = [random_path_rule(random, workspace) for _ in range(50)]

    check_rules("read", texts, path_permits(box, workspace), workspace)


def test_command_rules_are_compared_soundly():
    random = Random(0)
    texts = [" ".join(random.choices(WORD_GLOBS, k=random.randint(1, 3))) for _ in range(60)]
    lines = (" ".join(words) for length in (1, 2, 3) for words in product(WORDS, repeat=length))

    check_rules("command", texts, [Permit("command", line, "") for line in lines])


def test_tool_rules_are_compared_soundly():
    random = Random(0)
    texts = ["".join(random.choices(["a", "b", "a", "b", "*", "?", "[ab]"], k=random.randint(1, 3))) for _ in range(80)]
    names = ("".join(letters) for length in (1, 2, 3, 4) for letters in product("ab", repeat=length))

    check_rules("tool", texts, [Permit("tool", name, "") for name in names])


def test_the_allowed_part_of_a_folder_is_exactly_what_the_rule_matches_there(box, workspace):
    random, permits, partial = Random(1), path_permits(box, workspace), 0
    areas = {
        Power("read", escape_path(folder), workspace=workspace): folder for folder in (f"{workspace}/a", box.home / "b")
    }
    areas[Power("read", Region.WORKSPACE, workspace=workspace, confined=True)] = workspace
    for (area, folder), _ in product(areas.items(), range(40)):
        rule = Power("read", random_path_rule(random, workspace), through="sessions", workspace=workspace)
        inside = {each.target for each in permits if each.target.startswith(f"{folder}/")}
        wanted = {each.target for each in permits if matches(rule, each)} & inside
        if covers(rule, area):
            assert wanted == inside
        else:
            parts = [rule._replace(target=target) for target in allowed_targets(rule, area)]
            found = {each.target for each in permits if any(matches(part, each) for part in parts)}
            assert found - {str(folder)} == wanted, rule.target
            partial += bool(wanted)
    assert partial > 10
