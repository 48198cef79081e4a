"""Kafka records as producers send them, and the recipes of docs/kafka-input.md."""

import json
import shlex

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.errors import PostError, SettingsError
from modsieve.stream.deserializer import ORIGIN_HEADER, RecordDeserializer
from modsieve.stream.settings import load_settings
from tests.support.reading import build_record, get_recipe

HELLO = b'{"text": "hello"}'


def create_deserializer(**values):
    return RecordDeserializer(load_settings(**values))


def deserialize(value, key=None, **values):
    return create_deserializer(**values).to_post(build_record(value, key))


def get_error(value, **values):
    with pytest.raises(PostError) as error:
        deserialize(value, b"key", **values)
    return error.value


def load_recipe(heading, **values):
    arguments = shlex.split(get_recipe(heading).replace("\\\n", " "))
    assert arguments[:2] == ["modsieve", "run"]
    return RecordDeserializer(load_settings(arguments[2:], **values))


@pytest.mark.parametrize(
    "prefix", [b"", b"\0\0\0\0\x07", b"\1" + bytes(range(16)), b"\xef\xbb\xbf", b" \n"]
)
def test_framing_is_removed(prefix):
    assert deserialize(prefix + HELLO).text == "hello"


def test_tombstone_is_skipped():
    assert deserialize(None) is None


@pytest.mark.parametrize(
    ("value", "key", "expected"),
    [
        ({"text": "", "id": 12345678901234567890}, b"key", "12345678901234567890"),
        ({"text": "", "id": 10**30 + 1}, b"key", str(10**30 + 1)),
        ({"text": "", "id": 0}, b"key", "0"),
        ({"text": ""}, "clé".encode(), "clé"),
        ({"text": ""}, (7).to_bytes(8), "0000000000000007"),
        ({"text": ""}, b"\xff\xfe", "fffe"),
        ({"text": ""}, b"k" * 5000, "posts:3:17"),
        ({"text": "", "id": None}, None, "posts:3:17"),
    ],
    ids=range(8),
)
def test_id_falls_back_to_key_then_offset(value, key, expected):
    assert deserialize(value, key).id == expected


def test_redriven_record_keeps_fallback_id():
    record = build_record(HELLO, headers=[("empty", None), (ORIGIN_HEADER, b"posts:0:5")])
    assert create_deserializer().to_post(record).id == "posts:0:5"


def test_unmatched_custom_id_field_is_an_error():
    error = get_error({"text": "", "post_id": 1}, id_field="postid")
    assert error.code == "missing_id"
    assert "`postid`" in str(error)


def test_custom_id_field_is_rejected_for_plain_text():
    with pytest.raises(SettingsError, match="MODSIEVE_ID_FIELD"):
        create_deserializer(id_field="post_id", value_format="text")


def test_community_field():
    assert deserialize({"text": "", "room": {"id": 7}}, community_field="room.id").community == "7"


def test_labels_are_kept_on_request():
    record = build_record({"id": "1", "text": "", "labels": {"hate": "yes", "topics": ["a"]}})
    deserializer = RecordDeserializer(load_settings(), keep_labels=True)
    assert deserializer.to_post(record).labels == {"hate": "yes"}
    assert create_deserializer().to_post(record).labels == {}


def test_default_paths_are_not_counted():
    assert dict(create_deserializer().field_match_counts) == {}


def test_custom_paths_are_counted():
    deserializer = create_deserializer(
        text_field="title,bdy,images.*.alt", id_field="n", meta_field="a,b", community_field="room"
    )
    assert list(deserializer.field_match_counts.values()) == [0] * 7
    deserializer.to_post(build_record({"title": "", "n": 0, "a": False}))
    with pytest.raises(PostError):
        deserializer.to_post(build_record({"title": "", "images": [{"alt": "x"}, {"alt": "y"}]}))
    expected = {"title": 2, "bdy": 0, "images.*.alt": 1, "n": 1, "a": 1, "b": 0, "room": 0}
    assert dict(deserializer.field_match_counts) == expected


def test_filter_matches_numbers_and_booleans():
    assert deserialize({"text": "", "public": True, "v": 2}, filter="public=true,v=2")
    assert deserialize({"text": "", "public": False}, filter="public=true") is None


def test_filter_requires_bare_path():
    assert deserialize({"a": {"text": "x"}}, filter="a.text", text_field="a.text").text == "x"
    assert deserialize({"a": "like"}, filter="a.text", text_field="a.text") is None


def test_filter_rejects_duplicate_key():
    value = b'{"kind": "post", "text": "a", "kind": "like"}'
    assert get_error(value, filter="kind=post").code == "duplicate_key"


@pytest.mark.parametrize("condition", ["kind!=like", "kind==commit", "=commit", "kind="])
def test_invalid_filter_is_rejected(condition):
    with pytest.raises(SettingsError, match="MODSIEVE_FILTER"):
        create_deserializer(filter=condition)


@pytest.mark.parametrize("value", [HELLO, b""])
def test_plain_text_value(value):
    assert deserialize(value, value_format="text").text == value.decode()


def test_plain_text_must_be_utf8():
    assert get_error(b"\xff", value_format="text").code == "not_utf8"


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (b"hello", "not_json"),
        (b" " * (3 << 20), "record_too_large"),
        (b'{"text": "' + b"a" * 100_001 + b'"}', "text_too_long"),
        (b"[" * 100_000, "too_deep"),
        (b'{"text": "", "meta": ' + b"[" * 99 + b"]" * 99 + b"}", "too_deep"),
        (b"\xff" * 900_000, "not_json"),
    ],
    ids=range(6),
)
def test_invalid_record_has_error_code(value, code):
    assert get_error(value).code == code


def test_decoder_is_loaded_from_module():
    assert deserialize(HELLO, decoder="json:loads").text == "hello"


def test_missing_decoder_is_named():
    with pytest.raises(SettingsError, match=r"MODSIEVE_DECODER.*no_such_module"):
        create_deserializer(decoder="no_such_module:decode")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda children: st.lists(children) | st.dictionaries(st.text(max_size=3), children),
    max_leaves=5,
)
RECORDS = st.fixed_dictionaries(
    {"text": st.just("half \ud83d") | JSON_VALUES},
    optional=dict.fromkeys(("id", "amr", "meta", "community"), JSON_VALUES),
)
DEFAULT_DESERIALIZER = create_deserializer()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.binary() | RECORDS, st.none() | st.binary())
def test_any_record_gives_post_or_post_error(value, key):
    try:
        post = DEFAULT_DESERIALIZER.to_post(build_record(value, key))
    except PostError as error:
        assert orjson.dumps(str(error))
    else:
        assert orjson.loads(orjson.dumps(post))["id"]


def build_legacy_event(commit):
    return {"did": "did:plc:a", "kind": "commit", "commit": commit}


def build_current_event(commit):
    return {"$type": "message", "payload": {"did": "did:plc:a", "seq": 1, **commit}}


def build_commit(record, **changes):
    commit = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "3k", "cid": "baf"}
    return commit | {"record": record} | changes


FEEDS = {
    "The `/subscribe` feed": build_legacy_event,
    "The `subscribeEvents` feed": build_current_event,
}
MEDIA_EMBEDS = [
    {"$type": "app.bsky.embed.images", "images": [{"alt": "one"}, {"alt": "two"}]},
    {"$type": "app.bsky.embed.gallery", "items": [{"alt": "one"}, {"alt": "two"}]},
    {"$type": "app.bsky.embed.video", "alt": "one\ntwo"},
    {"$type": "app.bsky.embed.external", "external": {"title": "one", "description": "two"}},
]


@pytest.mark.parametrize("feed", FEEDS)
def test_jetstream_recipe_reads_every_embed(feed):
    deserializer = load_recipe(feed)
    quote = {"$type": "app.bsky.embed.recordWithMedia", "record": {"record": {"uri": "at://b"}}}
    for media in MEDIA_EMBEDS:
        for embed in (media, quote | {"media": media}):
            event = FEEDS[feed](build_commit({"text": "look", "tags": ["tag"], "embed": embed}))
            assert deserializer.to_post(build_record(event)).text == "look\ntag\none\ntwo"
    assert min(deserializer.field_match_counts.values()) > 0


@pytest.mark.parametrize("feed", FEEDS)
def test_jetstream_recipe_identifies_post(feed):
    post = load_recipe(feed).to_post(build_record(FEEDS[feed](build_commit({"text": "look"}))))
    assert post.id == "did:plc:a:3k"
    assert list(post.meta.values()) == ["did:plc:a", "app.bsky.feed.post", "3k", "baf"]


@pytest.mark.parametrize("feed", FEEDS)
def test_jetstream_recipe_skips_other_events(feed):
    deserializer = load_recipe(feed)
    for event in (
        {"did": "did:plc:a", "kind": "identity"},
        FEEDS[feed](build_commit(None, operation="delete")),
        FEEDS[feed](build_commit({"subject": "at://b"}, collection="app.bsky.feed.like")),
    ):
        assert deserializer.to_post(build_record(event)) is None


def test_parent_recipe_keeps_parent_out_of_text():
    value = {"body": "please stop", "parent": {"author": "b", "body": "you idiot"}}
    post = load_recipe("Replies and quoted posts").to_post(build_record(value))
    assert post.text == "please stop"
    assert post.meta == {"parent.author": "b", "parent.body": "you idiot"}


ROW = {"id": 4, "body": "hello"}
MONGO_EVENT = {"op": "c", "after": json.dumps(ROW)}


def test_debezium_recipe():
    deserializer = load_recipe("Debezium")
    assert deserializer.to_post(build_record({"op": "u", "after": ROW})).text == "hello"
    assert deserializer.to_post(build_record({"op": "d", "after": None})) is None


@pytest.mark.parametrize("condition", ["op=c", "after.body"])
def test_json_string_on_path_is_reported(condition):
    error = get_error(MONGO_EVENT, text_field="after.body", filter=condition)
    assert "`after` is a string of JSON" in str(error)


def test_mongodb_recipe(tmp_path):
    (tmp_path / "mongo_events.py").write_text(get_recipe("MongoDB"))
    deserializer = load_recipe("Debezium", decoder=f"{tmp_path}/mongo_events.py:decode")
    assert deserializer.to_post(build_record(MONGO_EVENT)).text == "hello"
