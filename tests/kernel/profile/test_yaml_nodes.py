import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from seamline._kernel.profile.yaml_nodes import MAX_BYTES, MAX_DEPTH, Node, Origin, Problems, merge, parse
from seamline._util import variables

texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
keys = st.sampled_from("abcd")
documents = st.recursive(texts, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3))
values = st.recursive(st.none() | keys | st.lists(keys, max_size=2), lambda inner: st.dictionaries(keys, inner))
layers = st.dictionaries(keys, values)


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(child) for key, child in node.value.items()}
    return [plain(child) for child in node.value] if isinstance(node.value, list) else node.value


def read(content):
    problems = Problems()
    node = parse(content, "f.yaml", problems)
    return node and plain(node), "\n".join(problems.lines())


def node_of(data):
    return parse(json.dumps(data), "f.yaml", Problems())


def json_merge_patch(target, patch):
    """RFC 7386, which is the rule for layers."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    merged = target | {key: json_merge_patch(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


@given(documents, st.sampled_from([True, False]))
def test_what_a_yaml_library_writes_is_read_back(data, flow):
    assert read(yaml.safe_dump({"key": data}, default_flow_style=flow).encode()) == ({"key": data}, "")


@given(st.binary(max_size=60) | st.text("-:[]{}&*!|>'\"#%@ \n\ta<?,", max_size=40).map(str.encode))
def test_any_bytes_give_a_document_or_a_problem_with_a_line(content):
    _, problems = read(content)
    assert all(line.startswith("f.yaml:") for line in problems.split("\n") if line)


@given(st.lists(layers, min_size=1, max_size=4))
def test_layers_merge_as_json_merge_patches(stack):
    node, expected = None, {}
    for layer in stack:
        node, expected = merge(node, node_of(layer)), json_merge_patch(expected, layer)
    assert plain(node) == expected


@given(layers, layers)
def test_a_merge_leaves_its_inputs_alone(first, second):
    old, new = merge(None, node_of(first)), node_of(second)
    before = plain(old)
    merge(old, new)
    assert (plain(old), plain(new)) == (before, second)


def test_a_merged_value_keeps_the_origin_of_the_layer_that_set_it():
    old = Node({"a": Node("1", Origin("old", 1)), "b": Node("2", Origin("old", 2))}, Origin("old"))
    merged = merge(old, Node({"b": Node("3", Origin("new", 7))}, Origin("new")))
    assert [str(node.origin) for node in merged.value.values()] == ["old:1", "new:7"]


def test_a_repeated_key_names_both_lines():
    assert read("a: 1\nb: 2\na: 3")[1].startswith('f.yaml:3: the key "a" is already set at f.yaml:1.')


def test_a_key_brought_in_by_a_merge_key_may_be_overridden():
    data, problems = read("base: &base {a: 1, b: 2}\nmine: {<<: *base, a: 3}")
    assert (data["mine"], problems) == ({"a": "3", "b": "2"}, "")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"a:\n\tb: 1", "f.yaml:2: invalid YAML"),
        (b"a: {b: ${KEY}}", "put a variable in quotes"),
        (b"a: 1\nb: caf\xe9", "f.yaml:2: this is not UTF-8"),
        ("a:\xa01\nb: 2".encode(), "no-break spaces"),
        (b"```yaml\na: 1\n```", "backticks"),
        (b"a: 1\n---\nb: 2", "a second YAML document"),
        (b"a: !cmd x", "tags are not allowed"),
        (b"a: *star", "no anchor"),
        (b"a: &a [*a]", "no anchor"),
        (b"[" * 100 + b"]" * 100, f"more than {MAX_DEPTH} levels"),
        (b"#" * (MAX_BYTES + 1), "larger than 4 MiB"),
        (b"a: &a " + b"x" * 100_000 + b"\nb: [" + b"*a," * 100 + b"]", "aliases expanded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_says_why(content, said):
    data, problems = read(content)
    assert data is None
    assert said in problems


def test_a_syntax_error_does_not_quote_a_secret():
    problems = read(b"api_key: sk-secret: [")[1]
    assert problems
    assert "sk-secret" not in problems


@given(st.text("${}:-aA \n", max_size=15))
def test_escaped_text_expands_to_itself(text):
    assert variables.expand(variables.escape(text)) == text


@given(st.text("${}:-aA '\"\n#", min_size=1, max_size=15))
def test_the_content_of_a_variable_is_never_expanded_again(monkeypatch, content):
    monkeypatch.setenv("A", content)
    assert variables.expand("<${A}|${A:-x}>") == f"<{content}|{content}>"


@pytest.mark.parametrize("text", ["${UNSET}", "${1}", "${A", "${A:-${B}}", "${A-b}"])
def test_a_bad_reference_is_never_an_empty_string(text):
    with pytest.raises(variables.VariableError):
        variables.expand(text)
