"""Files of class names, in the order of a detector's outputs."""

from pathlib import Path

import orjson

from mqcli.annotations.types import wrap_parse_errors
from mqcli.errors import FileError
from mqcli.utils.filesystem import read_text

# The classes of Ego4D's Moment Queries benchmark (MIT licence). Quotes are part of the names.
EGO4D_CLASSES = Path(__file__).with_name("ego4d_classes.txt")


def read_classes(path: Path) -> list[str]:
    """Return the class names at `path`, without a leading "background" class.

    A .json file has a list of names, or an object from name to index. Any other file has one name
    on each line.

    Raises:
        FileError: The file is unreadable or malformed, or repeats a name.
    """
    text = read_text(path)
    if path.suffix.lower() == ".json":
        with wrap_parse_errors(path, "not a JSON list of names, or an object from name to index"):
            names = _parse_json_names(text)
    else:
        names = [line.strip() for line in text.splitlines() if line.strip()]
    if names and names[0].lower() == "background":
        del names[0]
    if len(set(names)) < len(names):
        raise FileError(path, f'lists the class "{max(names, key=names.count)}" more than once')
    return names


def _parse_json_names(text: str) -> list[str]:
    document = orjson.loads(text)
    if isinstance(document, dict):
        return [name.strip() for name in sorted(document, key=lambda name: int(document[name]))]
    return [name.strip() for name in document]
