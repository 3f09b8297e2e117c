"""Parsing and validation of `--set` values against the dataclass fields that they override."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mqcli.detectors.presets import Settings
from mqcli.errors import UsageError
from mqcli.utils.text import normalize_option_name

# These have command-line options of their own.
_OPTION_NAMES = ("epochs", "seed", "model", "schedule", "step_seconds")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def parse_settings(arguments: Iterable[str]) -> dict[str, str]:
    """Parse `arguments`, each a comma-separated list of name=value pairs.

    Raises:
        UsageError: a pair has no "=".
    """
    settings = {}
    for pair in (pair for argument in arguments for pair in argument.split(",") if pair.strip()):
        name, separator, value = pair.partition("=")
        if not separator:
            raise UsageError(f'--set takes name=value, as in levels=4, not "{pair}"')
        settings[name] = value
    return settings


def normalize_setting_names(settings: Settings) -> dict[str, object]:
    """Return `settings` with its names in the snake_case of dataclass fields."""
    return {
        normalize_option_name(name).replace("-", "_"): value for name, value in settings.items()
    }


def validate_settings(
    settings: Settings, config_types: Iterable[type], allowed_names: Collection[str], subject: str
) -> dict[str, Any]:
    """Return `settings` with each value converted to the type of its field in `config_types`.

    `subject` names what is being configured, for error messages.

    Raises:
        UsageError: a name is not in `allowed_names`, or a value is invalid for its field.
    """
    for name in settings:
        if name not in allowed_names:
            hint = _suggest_setting(name, allowed_names)
            raise UsageError(f'{subject} has no setting "{name}"; {hint}')
    field_types: dict[str, Any] = {}
    for config_type in config_types:
        field_types |= get_type_hints(config_type, include_extras=True)
    return {name: _convert_value(name, raw, field_types[name]) for name, raw in settings.items()}


def _suggest_setting(name: str, allowed_names: Collection[str]) -> str:
    if name in _OPTION_NAMES:
        return f"use the option --{name.replace('_', '-')}"
    if matches := difflib.get_close_matches(name, allowed_names, 1, cutoff=0.75):
        return f"did you mean {matches[0]}?"
    return f"it has {', '.join(sorted(allowed_names)) or 'no settings'}"


def _convert_value(name: str, raw_value: object, field_type: Any) -> Any:
    value = normalize_option_name(raw_value) if isinstance(raw_value, str) else raw_value
    try:
        if isinstance(value, str) and field_type is bool:
            value = _BOOLEANS.get(value, value)
        elif isinstance(value, str) and get_args(field_type)[:1] == (float,):
            value = float(value)  # msgspec parses JSON numbers, which exclude ".5"
        return msgspec.convert(value, field_type, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        expected = _describe_valid_values(field_type)
        raise UsageError(f'{name} cannot be "{raw_value}"; use {expected}') from error


def _describe_valid_values(field_type: Any) -> str:
    if field_type is bool:
        return "true or false"
    if get_origin(field_type) is Literal:
        return ", ".join(get_args(field_type))
    number_type, meta = get_args(field_type)
    bounds = {"from": meta.ge, "above": meta.gt, "up to": meta.le, "to under": meta.lt}
    limits = " ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
    return f"{'an integer' if number_type is int else 'a number'} {limits}"
