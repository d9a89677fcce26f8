"""What the masks let through is what Python's `jsonschema` calls valid."""

import itertools
import json
import random

import hypothesis
import pytest
from hypothesis_jsonschema import from_schema

from tests.coordinator.text.tokenizer.vocabularies import describe, train, write_gguf

from .driver import run_jobs
from .schemas import (
    GENERATED,
    INTEGER,
    NULL,
    SCHEMAS,
    SELF,
    WRITTEN,
    array,
    closed,
    is_valid,
    is_valid_text,
    string,
)

LAYOUTS = [
    dict(separators=(",", ":"), ensure_ascii=False),
    dict(),
    dict(indent=2, ensure_ascii=False),
    dict(indent="\t", separators=(",", " : ")),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """With a vocabulary learnt from unsplit JSON, whose tokens run across all its borders."""
    texts = [json.dumps(each, **layout) for each in WRITTEN.values() for layout in LAYOUTS]
    description = describe(*train(texts, rounds=4, merges_per_round=120), "qwen35")
    path = write_gguf(tmp_path_factory.mktemp("grammar") / "vocabulary.gguf", description, "qwen35")
    return lambda *jobs: run_jobs(path, jobs)


def verdicts(run, schema, texts, strict=True):
    (result,) = run({"schema": schema, "texts": texts, "strict": strict})
    assert "error" not in result, result
    assert all(len(set(ways)) == 1 for ways in result["allowed"]), "tokenizations differ"
    return {text: ways[0] for text, ways in zip(texts, result["allowed"], strict=True)}


def assert_agrees(run, schema, texts):
    found = verdicts(run, schema, texts)
    assert found == {text: is_valid(schema, json.loads(text)) for text in texts}
    assert len(set(found.values())) == 2, "the texts test only one side"


def generate(schema):
    values = []

    @hypothesis.settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(from_schema(schema))
    def collect(value):
        # Only Python's `$` matches before a final newline.
        hypothesis.assume("pattern" not in schema or not value.endswith("\n"))
        values.append(value)

    collect()
    return values


def shuffled(value, schema_text, rng):
    """With its keys in any order, but that those which the schema never names come last."""
    if isinstance(value, list):
        return [shuffled(item, schema_text, rng) for item in value]
    if not isinstance(value, dict):
        return value
    keys = sorted(value, key=lambda key: (json.dumps(key) not in schema_text, rng.random()))
    return {key: shuffled(value[key], schema_text, rng) for key in keys}


@pytest.mark.parametrize("name", SCHEMAS)
def test_valid_instances_get_through(run, name):
    schema, rng = SCHEMAS[name], random.Random(1)
    values = generate(schema) if name in GENERATED else WRITTEN[name][1] * len(LAYOUTS)
    assert values and all(is_valid(schema, value) for value in values)
    texts = [
        json.dumps(shuffled(value, json.dumps(schema), rng), **layout)
        for value, layout in zip(values, itertools.cycle(LAYOUTS))
    ]
    assert [text for text, allowed in verdicts(run, schema, texts).items() if not allowed] == []


def test_random_walks_meet_no_dead_end_and_are_valid(run):
    results = run(*({"schema": schema, "walks": 10} for schema in SCHEMAS.values()))
    for (name, schema), result in zip(SCHEMAS.items(), results, strict=True):
        finished = [text for text in result["walks"] if text is not None]
        assert finished, name
        for text in finished:
            assert is_valid_text(schema, text), (name, text)


NUMBERS = """0 -0.0 0.0 1 -1 7 9 10 12 99 100 101 -100 -101 120 1000 0.1 0.09 0.099999 0.10 0.11 0.5 1.5
    -0.5 -1.5 99.99 100.01 1e-7 1E-1 9.9e-2 1.2e+2 1e02 -1e2 -1.001e2 5e-324 1.7e308 9007199254740992
    9007199254740993 0.9999999999999999""".split()  # noqa: SIM905


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize(
    "bounds",
    [
        dict(minimum=0.1, maximum=100),
        dict(exclusiveMinimum=0.1, exclusiveMaximum=100),
        dict(exclusiveMinimum=0),
        dict(exclusiveMinimum=-100, exclusiveMaximum=1),
        dict(minimum=-100.5, maximum=-0.5),
        dict(minimum=12, maximum=12),
        dict(maximum=9007199254740992),
        dict(multipleOf=4, minimum=-100, maximum=119),
    ],
    ids=str,
)
def test_numbers_at_their_bounds(run, kind, bounds):
    schema = {"type": kind, **bounds}
    whole = kind == "integer" or "multipleOf" in bounds
    assert_agrees(
        run, schema, [text for text in NUMBERS if not whole or text.lstrip("-").isdigit()]
    )
    (result,) = run({"schema": schema, "walks": 20})
    assert all(is_valid_text(schema, text) for text in result["walks"])


@pytest.mark.parametrize(
    "pattern",
    [
        r"a",
        r"^a|b$",
        r"^(a|b-)*$",
        r"^[^a\d]{2}$",
        r"^\w+?-\S?$",
        r"^.{2,}a$",
        r"^(?:a?){2}[-b]$",
        r"^[\x61-\u0062]\D",
        r"^(?=.*1)(?!b)[ab1]+$",
    ],
)
def test_patterns_match_as_pythons_do(run, pattern):
    words = ("".join(each) for size in range(4) for each in itertools.product("ab1-", repeat=size))
    assert_agrees(run, string(pattern=pattern), [json.dumps(word) for word in words])


def test_dates_know_the_calendar(run):
    years, days = ["1900", "2000", "2023", "2024"], ["00", "28", "29", "30", "31", "32"]
    texts = [f'"{y}-{m}-{d}"' for y in years for m in ["02", "04", "12", "13"] for d in days]
    assert_agrees(run, string(format="date"), texts)


def test_lengths_count_characters_however_they_are_spelt(run):
    texts = [
        json.dumps(c * n, ensure_ascii=e) for c in "aé中😀\n" for n in range(5) for e in (0, 1)
    ]
    assert_agrees(run, string(minLength=2, maxLength=3), texts)
    assert_agrees(run, string(maxLength=300), [json.dumps("a" * n) for n in (299, 300, 301)])


def test_an_escape_cannot_pass_a_declared_key_off_as_another(run):
    schema = {"properties": {"a": NULL}, "additionalProperties": INTEGER}
    assert_agrees(run, schema, [r'{"\u0061":1}', r'{"\u0061":null}', r'{"\u0062":1}'])


def test_only_json_gets_through(run):
    texts = r"""[1,] [,1] {"a":1,} {"a"} {1:2} [01] [1.] [.5] [+1] [-] [1e] 1e999 NaN tru [1]] 'a'
        "\x" "\u12g4" "\ud800" "\udc00" "\ud800\u0041" """.split()  # noqa: SIM905
    assert not any(verdicts(run, {}, [*texts, '"\n"', "[1 2]", ""]).values())


def test_the_order_that_keys_must_keep(run):
    schema = {"properties": dict.fromkeys("abc", NULL), "required": ["b"]}

    def allowed(schema, orders):
        texts = ["{" + ",".join(f'"{key}":null' for key in order) + "}" for order in orders]
        return list(verdicts(run, schema, texts).values())

    assert allowed(schema, ["cba", "bxa", "xb", "bb"]) == [True, True, False, False]
    schema["propertyOrdering"] = ["c", "b", "a"]
    assert allowed(schema, ["cba", "ba", "ab", "bc"]) == [True, True, False, False]


UNENFORCEABLE = [
    ("uniqueItems", array(INTEGER, uniqueItems=True), "[1,1]"),
    ("not", {"type": "integer", "not": {"const": 1}}, "1"),
    ("if", {"if": {"const": 1}, "then": False, "type": "integer"}, "1"),
    ("multipleOf", {"type": "number", "multipleOf": 0.1}, "0.25"),
    ("pattern", string(pattern=r"(a)\1"), '"b"'),
    ("pattern", string(pattern=r"^\p{L}+$"), '"1"'),
    ("pattern", string(pattern="(" * 2000), '"b"'),
    ("pattern", string(pattern="a[ab]{30}$"), '"c"'),
    ("pattern", string(pattern="((a{999}){999}){999}"), '"c"'),
    ("format", string(format="regex"), '"("'),
    ("minLength", string(minLength=10**9), '""'),
    ("maxItems", array(NULL, maxItems="two"), "[null,null,null]"),
    ("minProperties", {"type": "object", "minProperties": 2}, '{"a":1,"a":1}'),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}, "1"),
    ("$ref", array({"$ref": "#/$defs/absent"}), "[1]"),
    ("$ref", array({"$ref": "other.json"}), "[1]"),
    ("type", array({"type": "dict"}), "[1]"),
    ("patternProperties", {**closed(), "patternProperties": {r"\bx": NULL}}, '{"x":null}'),
]


@pytest.mark.parametrize(("keyword", "schema", "relaxed"), UNENFORCEABLE)
def test_a_keyword_is_refused_if_strict_and_else_relaxed_alone(run, keyword, schema, relaxed):
    schema = closed(x=schema)
    (result,) = run({"schema": schema})
    assert f"'{keyword}' at #/properties/x" in result["error"]
    texts = [f'{{"x":{relaxed}}}', '{"x":true}']
    assert list(verdicts(run, schema, texts, strict=False).values()) == [True, False]


def test_many_intricate_patterns_are_all_relaxed(run):
    # Each would take an automaton of millions of states.
    patterns = {f"k{i}": string(pattern=f"^[ab]*a[ab]{{{20 + i}}}$") for i in range(30)}
    texts = [json.dumps(dict.fromkeys(patterns, value)) for value in ("c", 1)]
    assert list(verdicts(run, closed(**patterns), texts, strict=False).values()) == [True, False]


def nested(depth):
    return array(nested(depth - 1)) if depth else NULL


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (False, "no value fits"),
        ({"enum": []}, "no value fits"),
        (closed(next=SELF), "no value fits"),
        ({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}, "no value fits"),
        (string(pattern="^(ab)+$", minLength=3, maxLength=3), "no value fits"),
        ({**closed(a=NULL), "required": ["b"]}, "no value fits"),
        (array(False, minItems=1), "no value fits"),
        ({"anyOf": [NULL, SELF]}, "leads back to itself"),
        (nested(70), "nested more than 64 deep"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}] * 40}, "too large"),
    ],
)
def test_a_schema_that_cannot_be_used_is_an_error(run, schema, cause):
    (result,) = run({"schema": schema, "strict": False})
    assert cause in result["error"]
