import pytest

from mqcli.errors import UsageError
from mqcli.search.actions import parse_actions
from mqcli.search.wording import count_words, rewrite_action


def rewrite_text(text, negatives=()):
    [action] = parse_actions(text, unlike=negatives)
    rewritten = rewrite_action(action)
    assert rewritten.name == text
    return rewritten.text, *rewritten.negative_texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("When does a person enter?", "a person enter"),
        ("when is there a car", "car"),
        ("Is there a dog?", "dog"),
        ("show me the dog", "dog"),
        ("find all the moments where someone falls", "someone falls"),
        ("find clips of a big dog", "a big dog"),
        ("every time a door opens", "a door opens"),
    ],
)
def test_rewrite_action_strips_request(text, expected):
    assert rewrite_text(text) == (expected,)


@pytest.mark.parametrize(
    "text",
    [
        "find keys",
        "show jumping",
        "when",
        "a no-entry sign",
        "tie a knot",
        "a dog barks when fed",
        "parts of a car engine",
        "player no. 7 scores",
        "a no parking sign",
        "a sign that says do not enter",
    ],
)
def test_rewrite_action_keeps_plain_caption(text):
    assert rewrite_text(text) == (text,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a worker without a hard hat", ("a worker", "a worker with a hard hat")),
        ("a worker with no helmet", ("a worker", "a worker with helmet")),
        ("a man who is not wearing a mask", ("a man", "a man who is wearing a mask")),
        (
            "a man without a hat riding a horse",
            ("a man riding a horse", "a man riding a horse with a hat"),
        ),
        ("a cat, but not a dog", ("a cat", "a dog")),
        ("a man sits and does not move", ("a man sits", "a man sits and does move")),
        ("a man isn\u2019t smiling", ("a man", "a man smiling")),
        ("when is a driver not looking ahead?", ("a driver", "a driver looking ahead")),
    ],
)
def test_rewrite_action_turns_negation_into_negative_query(text, expected):
    assert rewrite_text(text) == expected


@pytest.mark.parametrize(
    "text",
    ["no people", "nobody is in the room", "there is no car", "a room with nobody in it"],
)
def test_rewrite_action_rejects_negation_without_subject(text):
    with pytest.raises(UsageError, match="describe what is visible"):
        rewrite_text(text)


def test_rewrite_action_rejects_negative_query_equal_to_text():
    with pytest.raises(UsageError, match="both --action and --not"):
        rewrite_text("a cat", "where is a cat")


def test_rewrite_action_rejects_negated_negative_query():
    with pytest.raises(UsageError, match="double negation"):
        rewrite_text("a worker", "a worker without a hat")


@pytest.mark.parametrize(
    ("text", "expected"), [("car", 1), ("a red car", 3), ("一个人在切蔬菜吗", 4), ("a " * 99, 32)]
)
def test_count_words(text, expected):
    assert count_words(text) == expected
