import datetime
import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.errors import PostError
from modsieve.posts import MAX_TEXT_CHARS
from modsieve.records import MAX_TEXT_FIELDS, FieldMap, get_by_path, parse_json

SECRET = "private words"
NESTED_FIELDS = FieldMap(text=("title", "record.body", "images.*.alt"))


def get_error(document, fields=FieldMap()):  # noqa: B008
    with pytest.raises(PostError) as error:
        fields.to_post(parse_json(document.encode()))
    assert SECRET not in str(error.value)
    return error.value


def test_text_fields_are_joined_with_offsets():
    fields = FieldMap(text=("title", "absent", "record.body", "images.*.alt"))
    record = {"title": "Hi", "record": {"body": "a\nb"}, "images": [{}, None, {"alt": "a cat"}]}
    post = fields.to_post(record)
    assert post.text == "Hi\na\nb\na cat"
    assert post.fields == (("title", 0), ("record.body", 3), ("images.2.alt", 7))


def test_wildcards_nest():
    post = FieldMap(text=("a.*.*", "b.*.c.*")).to_post({"a": [["x"]], "b": [{"c": ["y", "z"]}]})
    assert post.fields == (("a.0.0", 0), ("b.0.c.0", 2), ("b.0.c.1", 4))


def test_path_matches_key_with_dots():
    assert FieldMap(text=("a.b.c",)).to_post({"a": {"b.c": "x"}}).text == "x"
    assert get_by_path({"a": [{"b.c": 1}]}, "a.0.b.c") == 1


def test_entity_list_is_concatenated():
    text = ["you ", {"type": "bold", "text": "id"}, {"type": "italic", "text": "iot"}, ""]
    assert FieldMap().to_post({"text": text}).text == "you idiot"


@pytest.mark.parametrize(
    "members",
    [
        '"images": {"alt": "x"}',
        '"images": "x"',
        '"images": ["x"]',
        '"images": [[{"alt": "x"}]]',
        '"record": "x"',
        '"record": [{"body": "x"}]',
    ],
)
def test_wrong_shape_is_rejected(members):
    assert get_error(f'{{"title": "{SECRET}", {members}}}', NESTED_FIELDS).code == "wrong_shape"


@pytest.mark.parametrize(
    "members",
    [
        '"title": "x"',
        r'"\u0074itle": "x"',
        '"title": null',
        '"title": "x", "other": NaN, "half": "\\ud83d"',
        '"record": {"body": "x", "body": "y"}',
        '"record": {"body": "x"}, "record": {}',
        '"record": {"body": "x"}, "record.body": "y"',
        '"images": [{"alt": "x", "alt": ""}]',
        '"images": [{"alt": "x"}], "images": []',
        '"record": {"body": [{"type": "bold", "text": "x", "text": ""}]}',
        '"community": "kids", "community": "adults"',
    ],
)
def test_duplicate_key_is_rejected(members):
    assert get_error(f'{{"title": "{SECRET}", {members}}}', NESTED_FIELDS).code == "duplicate_key"


def test_duplicate_key_outside_text_uses_last_value():
    post = FieldMap().to_post(
        parse_json(b'{"text": "a", "meta": {"k": 1, "k": 2}, "x": 1, "x": 2}')
    )
    assert post.meta == {"k": 2}


@pytest.mark.parametrize(
    ("document", "path"), [('{"text": null}', "text"), ('{"a": {"text": null}}', "a.text")]
)
def test_null_text_is_reported_as_null(document, path):
    assert str(get_error(document, FieldMap(text=(path,)))) == f"`{path}` is null"


def test_text_field_count_is_limited():
    document = json.dumps({"tags": [""] * (MAX_TEXT_FIELDS + 1)})
    assert get_error(document, FieldMap(text=("tags.*",))).code == "text_too_long"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"user": "ann", "n": 7}, "ann:7"),
        ({"user": 0, "n": 7.0}, "0:7"),
        ({"user": "ann"}, "fallback"),
        ({"user": "ann", "n": ""}, "fallback"),
        ({"user": "ann", "n": 1e30}, "fallback"),
    ],
)
def test_id_requires_all_parts(parts, expected):
    post = FieldMap(id=("user", "n")).to_post({"text": "", **parts}, fallback_id="fallback")
    assert post.id == expected
    assert post.text == ""


@pytest.mark.parametrize(
    ("value", "expected"),
    [("kids", "kids"), (0, "0"), (7.0, "7"), ("", None), (None, None), ({"name": "a"}, None)],
)
def test_community_is_a_string(value, expected):
    assert FieldMap().to_post({"id": "1", "text": "", "community": value}).community == expected


@pytest.mark.parametrize("value", [True, 1.5, [SECRET], {"name": SECRET}, SECRET * 100])
def test_invalid_community_is_rejected(value):
    document = json.dumps({"text": "", "room": value})
    assert get_error(document, FieldMap(community="room")).code == "bad_community"


def test_non_string_amr_is_replaced():
    assert FieldMap().to_post({"text": "hi", "amr": {"k": SECRET}}).amr == "<an object>"


def test_non_object_meta_is_wrapped():
    assert FieldMap().to_post({"text": "hi", "meta": [1, 2]}).meta == {"value": [1, 2]}


def test_several_meta_paths_are_keyed_by_path():
    post = FieldMap(meta=("a", "b.c", "absent")).to_post({"text": "", "a": 0, "b": {"c": [1]}})
    assert post.meta == {"a": 0, "b.c": [1]}


def test_meta_from_custom_decoder_is_json_safe():
    post = FieldMap().to_post({"text": "", "meta": {1: datetime.date(2026, 1, 2), "big": 2**70}})
    assert post.meta == {"1": "2026-01-02", "big": str(2**70)}


def test_lone_surrogate_is_replaced():
    post = FieldMap().to_post(parse_json(rb'{"text": "a\ud83d b", "meta": {"k": "\udc00"}}'))
    assert post.text == "a\ufffd b"
    assert post.meta == {"k": "\ufffd"}


@pytest.mark.parametrize(
    ("document", "code"),
    [
        (f'["{SECRET}"]', "not_an_object"),
        (f'{{"body": "{SECRET}"}}', "missing_text"),
        (f'{{"text": ["{SECRET}"]}}', "text_not_a_string"),
        (f'{{"text": ["{SECRET}", {{"type": "photo"}}]}}', "text_not_a_string"),
        (f'{{"text": "{SECRET}', "not_json"),
        (json.dumps({"id": "1", "text": SECRET + "a" * MAX_TEXT_CHARS}), "text_too_long"),
        (json.dumps({"text": "", "id": SECRET * 100}), "id_too_long"),
        ('{"text": "", "meta": ' + "[" * 100 + "]" * 100 + "}", "too_deep"),
        ("[" * 100_000, "too_deep"),
    ],
    ids=lambda value: value[:18],
)
def test_invalid_record_has_error_code(document, code):
    assert get_error(document).code == code


STRINGS = st.text(st.characters() | st.just("\ud83d"), max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | STRINGS,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(STRINGS, children, max_size=3)
    ),
    max_leaves=5,
)
RECORDS = st.fixed_dictionaries(
    {"text": STRINGS}, optional={"id": STRINGS | VALUES, "amr": VALUES, "meta": VALUES}
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(RECORDS)
def test_any_record_with_text_is_serializable(record):
    post = FieldMap().to_post(parse_json(json.dumps(record)))
    assert len(orjson.loads(orjson.dumps(post))["text"]) <= len(record["text"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(RECORDS)
def test_fast_path_matches_general_path(record):
    general_post = FieldMap().to_post(record, matched_paths=set())
    assert repr(FieldMap().to_post(record)) == repr(general_post)  # NaN is not equal to itself
