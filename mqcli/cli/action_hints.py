"""Suggesting --action for an action that was passed as a positional argument."""

import os
import re
import shlex

_PATH_PATTERN = re.compile(r"[/\\]|\.\w+$")  # a directory separator or a file extension


def find_misplaced_actions(inputs: list[str]) -> list[str]:
    """Return the `inputs` that neither exist nor look like paths. A sole input is a path."""
    if len(inputs) == 1:
        return []
    return [
        name
        for name in inputs
        if name.strip() not in ("", "-")
        and not _PATH_PATTERN.search(name)
        and not os.path.lexists(name)
    ]


def format_action_hint(texts: list[str]) -> str:
    """Return a suggestion to pass `texts` to --action, quoted for a POSIX shell.

    Several single words are one action that was typed without quotes.
    """
    actions = texts if any(" " in text for text in texts) else [" ".join(texts)]
    return f"did you mean {' '.join(f'--action {shlex.quote(action)}' for action in actions)}?"
