"""`grep` and `glob` find what a glob or a pattern plainly means, and say how they read it."""

import pytest

from rig.agent import play, use
from seamline.testing import calls
from seamline_plugins.tools.files import search

PAGE, SLUG, TEMPLATE = "app/(shop)/[id]/page.tsx", "app/[[...slug]]/route.ts", "{{name}}/{a,b}.txt"
MAIN, UTIL, NOTES = "src/main.py", "src/lib/util.py", "My Notes/README.md"


@pytest.fixture
def project(box):
    for name in (PAGE, SLUG, TEMPLATE, MAIN, UTIL, NOTES, "build/out.py", "src/.env", "secrets/key.py"):
        box.write(name, "needle")
    box.write(".gitignore", "build\n")


async def check_found(box, tool, cases):
    """Check the files that each call finds. The rules for ignored, private and denied files hold in every reading."""
    inputs = [{key: text.replace("WORK", str(box.work)) for key, text in input.items()} for input, _ in cases]
    results = await play([calls(tool, **input) for input in inputs], set="approvals.deny.read=[secrets]")
    for (input, expected), result in zip(cases, results, strict=True):
        lines = [line for line in result.text.split("\n") if not (line[0] == "[" and line[-1] == "]")]
        assert sorted(line.removesuffix(":1:needle") for line in lines) == sorted(expected), (input, result.text)


@pytest.mark.usefixtures("project")
async def test_grep_reads_include_and_path_as_they_were_meant(box):
    python = ["py", ".py", "*.PY", "**.py", "*.{py}", r".*\.py$", "'*.py'", "./src/**", "src", "src/", "/src/**"]
    scripts = ["*.ts,*.tsx", "*.ts *.tsx", "*.ts; *.tsx", "*.ts|*.tsx", "ts,tsx", "ts tsx", ".ts .tsx", "*.(ts|tsx)"]
    scripts += ['["*.ts", "*.tsx"]', "*.{js, ts, tsx}", "app/*.ts*", "!*.{py,md,txt}", "!src !*.md !*.txt"]
    cases = [
        *(({"include": each}, [MAIN, UTIL]) for each in [*python, "WORK/src/**/*.py"]),
        *(({"include": each}, [PAGE, SLUG]) for each in scripts),
        ({"include": "app/(shop)/[id]/*.[jt]sx"}, [PAGE]),
        ({"include": r"app/\(shop\)/\[id\]/**"}, [PAGE]),
        ({"include": "app/[[...slug]]/*.{ts,tsx}"}, [SLUG]),
        ({"include": TEMPLATE}, [TEMPLATE]),
        ({"include": "my notes/*.md"}, [NOTES]),
        ({"include": "*.py,!lib"}, [MAIN]),
        ({"include": "lib/*.py"}, [UTIL]),
        ({"include": r"src\lib\util.py"}, [UTIL]),
        ({"include": "src/lib/*.py", "path": "src"}, [UTIL]),
        *(({"path": each}, [MAIN, UTIL]) for each in ["*.py", "src/*", "src/**/*.py", "WORK/s*/"]),
        ({"path": "app/*", "include": "tsx"}, [PAGE]),
        ({"path": "app/(shop)/[id]"}, [PAGE]),
        ({"path": "src/{main,other}.py"}, [MAIN]),
    ]
    await check_found(box, "grep", [({"pattern": "needle", **input}, found) for input, found in cases])


@pytest.mark.usefixtures("project")
async def test_glob_reads_pattern_and_path_as_they_were_meant(box):
    cases = [
        *(({"pattern": each}, [MAIN, UTIL]) for each in ["*.py", ".py", "py", "./*.py", "WORK/*.py", "**.py"]),
        *(({"pattern": each}, [UTIL]) for each in ["util.py", "util", "lib/*.py", "src/util.py", "lib/util.py"]),
        ({"pattern": "readme.md"}, [NOTES]),
        ({"pattern": "src/*.py"}, [MAIN]),
        ({"pattern": "src/lib/*.py, app/**/*.ts"}, [UTIL, SLUG]),
        ({"pattern": "**/*.py !main.py"}, [UTIL]),
        ({"pattern": "app/*/[id]/*.[jt]sx"}, [PAGE]),
        ({"pattern": "{{name}}/*"}, [TEMPLATE]),
        ({"pattern": "*.tsx", "path": "app/(shop)/[id]"}, [PAGE]),
        ({"pattern": "*.py", "path": "src/**"}, [MAIN, UTIL]),
        ({"pattern": "*", "path": "src/*.py"}, [MAIN]),
        ({"pattern": "src/lib/*.py", "path": "src"}, [UTIL]),
    ]
    await check_found(box, "glob", cases)


@pytest.mark.usefixtures("project")
async def test_a_wider_reading_is_named_and_a_miss_stays_a_miss(box):
    box.write("../outside/a.py", "needle")
    wanted = [
        (calls("glob", pattern="util.py"), f"[Nothing matches as written. These match **/util.py:]\n{UTIL}"),
        (calls("grep", pattern="needle", include=".md"), f"[Read include as **/*.md.]\n{NOTES}:1:needle"),
        (calls("glob", pattern="out.py"), "[Not listed. Ignored by git: build/."),
        (calls("glob", pattern="absent/*.py"), "absent does not exist."),
        (calls("grep", pattern="needle", include="*.c,*.h"), 'No file in . matches include="*.c,*.h".'),
        (calls("grep", pattern="needle", path="src/*.c"), 'No file in src matches "*.c".'),
        (calls("grep", pattern="needle", include=f"{box.root}/outside/*.py"), "Not allowed to read"),
        (calls("grep", pattern="needle", path="../outside/*.py"), "Not allowed to read"),
    ]
    for result, (_, start) in zip(await play([call for call, _ in wanted]), wanted, strict=True):
        assert result.text.startswith(start)


async def test_grep_reads_a_pattern_as_it_was_meant(box):
    line = "total = Price(items[0]) + $tax"
    box.write("a", line)
    invalid, missed = "Not a valid regular expression. These match", "Nothing matches as written. These match"
    wanted = {
        "Price(": f"{invalid} as plain text",
        "items[": f"{invalid} as plain text",
        "price(": f"{invalid} in another case",
        "Cost(|Price(": rf"{invalid} as Cost\(|Price\(",
        r"\w+ = Price(": rf"{invalid} as \w+ = Price\(",
        "*Price*": f"{invalid} as Price",
        "items[0]": f"{missed} as plain text",
        "$tax": f"{missed} as plain text",
        r"cost\|total": f"{missed} as cost|total",
        r"Cost(\|Price(": rf"{invalid} as Cost\(|Price\(",
        r"\(cost\|total\) =": f"{missed} as (cost|total) =",
        r"\<total\>": rf"{missed} as \btotal\b",
        r"total\\s=": rf"{missed} as total\s=",
        '"total"': f"{missed} as total",
        "TOTAL": f"{missed} in another case",
        "ITEMS[0]": f"{missed} in another case",
    }
    results = await play([calls("grep", pattern=pattern) for pattern in [*wanted, "total", "absent[0]", "absent("]])
    *found, exact, absent, broken = (result.text for result in results)
    assert dict(zip(wanted, found, strict=True)) == {key: f"[{note}:]\na:1:{line}" for key, note in wanted.items()}
    assert (exact, absent) == (f"a:1:{line}", "No matches.\n[Try a shorter pattern, such as one word.]")
    assert "not a valid regular expression" in broken and "not found as plain text" in broken


@pytest.mark.parametrize("pattern", [r"x \|\| y", r"\|", r"a\+b", r"abc\?", r"z\|"])
async def test_an_escaped_character_that_is_absent_is_not_read_as_an_operator(box, pattern):
    box.write("a", "ab")
    assert (await use(calls("grep", pattern=pattern))).text.startswith("No matches.")


@pytest.mark.parametrize("pattern", ["(?|z)", "z|(*", '"z*"', r"z\|y?", "/[yz]*/"])
async def test_no_reading_matches_every_line(box, pattern):
    box.write("a", "ab")
    assert "a:1:" not in (await use(calls("grep", pattern=pattern))).text


@pytest.mark.parametrize("pattern", ["needle", "needle(", "needle[0]"])
@pytest.mark.parametrize("visible", ["NEEDLE( NEEDLE[0]", "other"])
async def test_the_reading_that_is_shown_does_not_depend_on_private_or_denied_files(box, pattern, visible):
    box.write("a", visible)
    shown = set()
    for content in ("needle( needle0", "needle[0]", "Needle(", "other"):
        box.write(".env", content), box.write("secrets/name", content)
        shown.add((await use(calls("grep", pattern=pattern), set="approvals.deny.read=[secrets]")).text)
    assert len(shown) == 1


async def test_in_a_huge_tree_the_model_is_told_how_to_try_another_case(box, monkeypatch):
    monkeypatch.setattr(search, "MAX_FILES_FOR_OTHER_CASE", 1)
    box.write("a", "Needle"), box.write("b", "f(x)")
    cased, plain = await play([calls("grep", pattern="needle"), calls("grep", pattern="f(x)")])
    assert "start the pattern with (?i)" in cased.text and plain.text.endswith("b:1:f(x)")


async def test_results_fit_a_small_window(box, monkeypatch):
    monkeypatch.setattr(search, "max_result_characters", lambda session, default: 300)
    for number in range(50):
        box.write(f"file-{number:02}.txt", "needle")
    for result in await play([calls("grep", pattern="needle"), calls("glob", pattern="*")]):
        assert 250 < len(result.text) <= 300 and result.text.startswith("file-00.txt")
        assert "[There are more." in result.text
