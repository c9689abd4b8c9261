"""Loading a game's items. A run stores a copy, so the source file is read only if it is named."""

from pathlib import Path

from bitspeak_core.config.games import parse_game_settings
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.progress import Progress

ITEMS_KEY = "env_args.items"
# The `env_args` that determine how an items file is parsed.
PARSING_ARGUMENTS = ("columns", "read_as")


def load_items(
    settings: Settings, run: RunDirectory | None, is_overridden: bool, progress: Progress
) -> bytes:
    """Return the game's items as Parquet, or b"" if the environment has no items file.

    Args:
        settings: the settings that name the items.
        run: the run that these settings or weights come from, if any. Its copy is the default.
        is_overridden: whether the user named an items file. If so, that file is read, with the
            columns and values of `run`'s copy.
        progress: receives notes on how the file was parsed.
    """
    game = parse_game_settings(settings)
    if game is None or not game.items:
        return b""
    stored_items = b""
    if run and run.items.exists():
        stored_items = run.items.read_bytes()
    if run and not is_overridden:
        if not stored_items:
            raise BadInput(
                f"{run.items} is missing. Name the items again, with --set {ITEMS_KEY}=FILE"
            )
        stored_game = parse_game_settings(run.read_settings()) or game
        for name in PARSING_ARGUMENTS:
            value = getattr(game, name)
            stored_value = getattr(stored_game, name)
            if value != stored_value:
                raise BadInput(
                    f"env_args.{name} is {value!r}, but the run's items were already read with "
                    f"{stored_value!r}. Train a new run to change it"
                )
        return stored_items

    # Slow to import, and only a run with an items file needs them.
    from analysis.io.items import read_items
    from bitspeak_core.run_directory.items import ItemTable

    stored_layout = ItemTable.from_parquet(stored_items).part if stored_items else None
    table = read_items(
        Path(game.items), game.read_as, settings.env, stored_layout, progress.add_note, game.columns
    )
    return table.to_parquet()
