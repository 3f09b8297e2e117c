import pytest

from mqcli.annotations.class_lists import EGO4D_CLASSES, read_classes
from mqcli.errors import FileError, UsageError
from mqcli.search.actions import read_actions
from mqcli.search.class_names import find_closest_class


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "Background\n run \n\njump\n"),
        ("classes.json", '["run", " jump"]'),
        ("classes.json", '{"jump": 10, "background": 0, "run": "2"}'),
    ],
)
def test_read_classes_keeps_order_and_omits_background(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_classes(tmp_path / name) == ["run", "jump"]


def test_read_classes_rejects_duplicate(tmp_path):
    (path := tmp_path / "classes.txt").write_text("jump\nrun\nrun\n")
    with pytest.raises(FileError, match='"run" more than once'):
        read_classes(path)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("cut vegetables", '"cut_/_chop_/_slice_a_vegetable,_fruit,_or_meat"'),
        ("a person is slicing some fruit", '"cut_/_chop_/_slice_a_vegetable,_fruit,_or_meat"'),
        ("Washing the dishes", "wash_dishes_/_utensils_/_bakeware_etc."),
        ("wash vegetables", "wash_vegetable_/_fruit_/_food_item"),
        ("use phone", "use_phone"),
    ],
)
def test_find_closest_class_matches_ego4d_class(action, expected):
    assert find_closest_class(action, read_classes(EGO4D_CLASSES)) == expected


@pytest.mark.parametrize(
    "action", ["cut hair", "ride a horse", "turn off the stove", "cut", "play the piano", "the"]
)
def test_find_closest_class_suggests_classes_without_match(action):
    classes = read_classes(EGO4D_CLASSES)
    with pytest.raises(UsageError) as raised:
        find_closest_class(action, classes)
    assert sum(name in str(raised.value) for name in classes) >= 3


@pytest.mark.parametrize(
    "text",
    [
        'chop, then fry\nsay "hi"\n',
        '\ufeffAction\r\n"chop, then fry"\r\n\r\n"say ""hi"""\r\n',
        'Kitchen study;;\n;;\nACTIONS;;\n  chop, then fry ;;\n;;\nsay "hi";;\n',
        'chop, then fry\t\rsay "hi"\t',
    ],
)
def test_read_actions_accepts_spreadsheet_exports(tmp_path, text):
    (path := tmp_path / "actions.csv").write_bytes(text.encode())
    assert read_actions(path) == ["chop, then fry", 'say "hi"']
