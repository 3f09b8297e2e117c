"""Formatting an `Evaluation` as JSON or as tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mqcli.evaluation.scores import Evaluation, Scores
from mqcli.utils.text import escape_control_characters

# From an attribute of DetectionCounts, which is also its JSON key, to its row heading.
_DETECTION_HEADINGS = {
    "hits": "Hits",
    "misses": "Misses",
    "false_alarms": "False alarms",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}


def serialize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return the JSON object that `mq evaluate` prints."""
    per_class = {label: _serialize_scores(scores) for label, scores in evaluation.per_class.items()}
    return _serialize_scores(evaluation) | {
        "ar_at_an": _stringify_keys(evaluation.proposals.average_recall),
        "auc": evaluation.proposals.auc,
        "per_class": per_class,
    }


def print_tables(evaluation: Evaluation, *, per_class: bool) -> None:
    """Print one table for each metric. `per_class` adds a row for each class, except to AR@AN."""
    class_scores = {
        f"  {label}": scores for label, scores in evaluation.per_class.items() if per_class
    }
    Console().print(
        _build_detection_table(evaluation, class_scores),
        _build_map_table(evaluation, class_scores),
        _build_recall_table(evaluation, class_scores),
        _build_proposal_table(evaluation),
    )


def _serialize_scores(scores: Scores) -> dict[str, Any]:
    return {
        "map": _stringify_keys(scores.map),
        "average_map": scores.average_map,
        "recall": {f"{multiple}x": _stringify_keys(row) for multiple, row in scores.recall.items()},
        "detection": {
            str(tiou): {name: getattr(counts, name) for name in _DETECTION_HEADINGS}
            for tiou, counts in scores.detection.items()
        },
    }


def _stringify_keys(values: Mapping[Any, float]) -> dict[str, float]:
    return {str(key): value for key, value in values.items()}


def _build_detection_table(overall: Scores, class_scores: Mapping[str, Scores]) -> Table:
    rows = {
        heading: [getattr(counts, name) for counts in overall.detection.values()]
        for name, heading in _DETECTION_HEADINGS.items()
    }
    for label, scores in class_scores.items():
        rows[f"{label} F1"] = [counts.f1 for counts in scores.detection.values()]
    return _build_table("Detections", ["tIoU", *overall.detection], rows)


def _build_map_table(overall: Scores, class_scores: Mapping[str, Scores]) -> Table:
    rows = {
        label: [*scores.map.values(), scores.average_map]
        for label, scores in {"mAP": overall, **class_scores}.items()
    }
    return _build_table("Mean average precision", ["tIoU", *overall.map, "average"], rows)


def _build_recall_table(overall: Scores, class_scores: Mapping[str, Scores]) -> Table:
    rows = {f"Recall@{multiple}x": row.values() for multiple, row in overall.recall.items()}
    rows |= {f"{label} @1x": scores.recall[1].values() for label, scores in class_scores.items()}
    return _build_table("Recall@kx", ["tIoU", *overall.recall[1]], rows)


def _build_proposal_table(evaluation: Evaluation) -> Table:
    average_recall, auc = evaluation.proposals
    rows = {"AR": [*average_recall.values(), auc]}
    return _build_table("Proposal recall (AR@AN)", ["AN", *average_recall, "AUC"], rows)


def _build_table(title: str, headings: list[object], rows: Mapping[str, Iterable[float]]) -> Table:
    """`headings` starts with that of the column of row names."""
    name_heading, *value_headings = map(str, headings)
    table = Table(
        Column(name_heading, overflow="fold"),
        *(Column(heading, justify="right", overflow="fold") for heading in value_headings),
        title=title,
        title_justify="left",
        box=box.ROUNDED,
    )
    for name, values in rows.items():
        cells = (str(value) if isinstance(value, int) else f"{value:.2f}" for value in values)
        table.add_row(Text(escape_control_characters(name)), *cells)
    return table
