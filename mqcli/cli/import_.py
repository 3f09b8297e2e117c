"""`mq import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mqcli.cli import options
from mqcli.cli.console import configure_logging, print_message
from mqcli.detectors.settings import parse_settings


def run_import(
    checkpoint: Annotated[
        Path,
        Argument(
            metavar="CHECKPOINT",
            description="A PyTorch checkpoint of ActionFormer, the Ego4D baseline or ReMoT.",
        ),
    ],
    output: options.WeightsOutput,
    classes: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            description="Class names: one per line, or a JSON object from name to index.",
            show_default="Ego4D's classes",
        ),
    ] = None,
    step_seconds: options.StepSeconds = None,
    heads: Annotated[
        int | None, Option(ge=1, metavar="N", description="Equivalent to --set heads=N.")
    ] = None,
    block_steps: Annotated[
        int | None, Option(ge=1, metavar="N", description="Equivalent to --set block_steps=N.")
    ] = None,
    settings: options.Settings = None,
    force: options.Force = False,
) -> None:
    """Convert a checkpoint to mq weights, without executing code from it.

    Example: mq import best.pth.tar -o model.safetensors
    """
    from mqcli.importing import import_checkpoint

    configure_logging(quiet=False)
    spec = import_checkpoint(
        checkpoint,
        output,
        classes=classes,
        step_seconds=step_seconds,
        heads=heads,
        block_steps=block_steps,
        settings=parse_settings(settings or []),
        force=force,
    )
    print_message(f"wrote {output}: {len(spec.classes)} classes, for {spec.feature_config}")
