"""`mq cache`."""

from typing import Annotated

from typer import Argument

from mqcli.errors import UsageError
from mqcli.utils.text import escape_control_characters


def run_cache(
    subcommand: Annotated[
        str | None,
        Argument(metavar="[clear]", description="Delete all cached features and results."),
    ] = None,
) -> None:
    """Show the cache's location and size, or clear it.

    Example: mq cache clear
    """
    from rich.filesize import decimal

    from mqcli.utils.cache import DiskCache

    if subcommand not in (None, "clear"):
        raise UsageError(f'unknown subcommand "{subcommand}"; use "mq cache" or "mq cache clear"')
    cache = DiskCache()
    if subcommand:
        cache.clear()
    entries = cache.list_entries()
    print(f"folder   {escape_control_characters(str(cache.path))}")
    print(f"videos   {sum(entry.kind == 'features' for entry in entries)}")
    print(f"answers  {sum(entry.kind == 'answers' for entry in entries)}")
    print(f"size     {decimal(sum(entry.size_bytes for entry in entries))}")
    print(f"limit    {decimal(int(cache.limit_bytes))}")
