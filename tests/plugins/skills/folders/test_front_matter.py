import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline_plugins.skills.folders.front_matter import MAX_DESCRIPTION, InvalidSkill, parse_front_matter

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))


def parse_lines(lines):
    return parse_front_matter(f"---\n{lines}\n---\nBody\n---\ndescription: not this\n".encode())


@pytest.mark.parametrize(
    ("lines", "description"),
    [
        ("description: Use when: a tag is due", "Use when: a tag is due"),
        ("description: Use it\n  when: a tag is due\nlicense: MIT", "Use it when: a tag is due"),
        ("description: >-\n  Folded\n  # text\n\n  here\n# A comment\nname: x", "Folded # text here"),
        ("description: | # A comment\n  One\n  ---\n  two", "One --- two"),
        ("description:\n  'On the next\n  line, isn''t it' # Yes", "On the next line, isn't it"),
        ('description: "Caf\\u00e9 \\ud83d\\ude00"', "Café 😀"),
        ('description: "In C:\\Users"', "In C:\\Users"),
        ('description: "Ship" means a release', '"Ship" means a release'),
        ("description: yes", "yes"),
        ("description: 1.10", "1.10"),
        ("description: [Beta] **Ships** {it}", "[Beta] **Ships** {it}"),
        ("description: Fix C# bug #12 # A comment", "Fix C# bug #12"),
        ("description: See\nhttps://example.com", "See https://example.com"),
        ("Description:Ships", "Ships"),
        ("  name: x\n  description: Indented", "Indented"),
        ("metadata:\n  description: inner\ndescription: outer\nargument-hint: [a] [b]", "outer"),
        ("description: Red \x1b[31m", "Red \\x1b[31m"),
        pytest.param(f"{BOMB}description: Calm", "Calm", id="alias bomb"),
        pytest.param(f"deep: {'[' * 100_000}\ndescription: Calm", "Calm", id="deep"),
        pytest.param(f"description: {'[' * 100_000}", "[" * (MAX_DESCRIPTION - 1) + "…", id="long"),
    ],
)
def test_a_description_is_read_as_people_write_it(lines, description):
    assert parse_lines(lines).description == description


@pytest.mark.parametrize(("value", "is_manual"), [("true", True), ("'Yes' # so", True), ("False", False), ("", False)])
def test_a_skill_can_be_for_the_user_alone(value, is_manual):
    assert parse_lines(f"description: x\ndisable-model-invocation: {value}").is_manual == is_manual


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no front matter"),
        (b"# Title\n---\ndescription: x\n---\n", "no front matter"),
        (b"---\ndescription: x\n", "no front matter"),
        (b"---\n---\ndescription: x\n---\n", "no description"),
        (b"---\ndescription: # To do\n---", "no description"),
        (b"---\ndescription: null\n---", "no description"),
        (b"---\ndescription: a\ndescription: b\n---", '"description" twice'),
        (f"---\n{BOMB}description: *a80\n---".encode(), "alias"),
        (b"---\ndescription: x\ndisable-model-invocation: ture\n---", '"ture"'),
        (b"---\ndescription: x\n---\nCaf\xe9", "not UTF-8"),
        ("---\ndescription: x\n---\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_says_why(content, cause):
    with pytest.raises(InvalidSkill) as invalid:
        parse_front_matter(content)
    assert cause in invalid.value.cause


TEXT = st.text("aZé😀 \n:#'\"\\-|>[{*&!%,~1", min_size=1, max_size=40)


@settings(max_examples=150)
@given(
    fields=st.fixed_dictionaries({"name": TEXT, "description": TEXT.filter(str.strip), "metadata": st.lists(TEXT)}),
    options=st.fixed_dictionaries(
        {
            "default_style": st.sampled_from([None, "'", '"', "|", ">"]),
            "width": st.sampled_from([10, 80]),
            "allow_unicode": st.booleans(),
        }
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
)
def test_whatever_a_yaml_library_writes_is_read_back(fields, options, newline, start):
    text = yaml.safe_dump(fields, **options).removesuffix("...\n")
    found = parse_front_matter(f"{start}---\n{text}---\nBody".replace("\n", newline).encode())
    assert found == (" ".join(fields["name"].split()), " ".join(fields["description"].split()), False)


@given(st.lists(st.sampled_from(["description:", "name:", "---", '"\\U99999999"', "\x00", "\x85"]) | TEXT))
def test_any_text_is_read_or_refused(pieces):
    try:
        description = parse_lines("description: " + "".join(pieces)).description
    except InvalidSkill:
        return
    assert description.strip() and description.isprintable()
