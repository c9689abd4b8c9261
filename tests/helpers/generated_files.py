"""Generate the gRPC code and the docs' tables. `python3 dev.py generate` runs this module."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.games import GAME_SETTINGS_CLASSES
from bitspeak_core.config.parsing import iter_setting_fields
from bitspeak_core.config.presets import list_preset_names, load_preset
from bitspeak_core.faults.kinds import FAULT_CLASSES

ROOT = Path(__file__).parents[2]

SETTINGS_MARKER = "python3 dev.py generate -->\n"  # docs/settings.md is generated after this


def generate_grpc_code():
    """Return the text of each file that protoc generates, by its path relative to ROOT."""
    proto_paths = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("protos/*.proto"))
    with tempfile.TemporaryDirectory() as output_directory:
        options = [f"--{kind}_out={output_directory}" for kind in ("python", "pyi", "grpc_python")]
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *options, *proto_paths]
        subprocess.run(command, cwd=ROOT, check=True)
        return {
            path.relative_to(output_directory): path.read_text()
            for path in Path(output_directory).glob("protos/*")
        }


def format_field_row(key, field):
    """Return the table row of a pydantic field: its key, default and description."""
    return f"| `{key}` | `{json.dumps(field.default)}` | {field.description} |"


def format_layer(layer, label=""):
    """Return a config layer as `key=value` spans after `label`, or "" if it is empty."""
    assignments = ", ".join(f"`{key}={json.dumps(value)}`" for key, value in layer.items())
    return f"{label}{assignments}." if assignments else ""


def format_table_row(*cells):
    return f"| {' | '.join(cells)} |"


def format_preset_row(preset):
    """Return a preset's row, which omits the values that it takes from the presets it extends."""
    inherited = {}
    for base_name in preset.extends:
        inherited |= load_preset(base_name).settings
    own_settings = {
        key: value
        for key, value in preset.settings.items()
        if key not in inherited or inherited[key] != value
    }
    sentences = [
        f"As {' and '.join(f'`{name}`' for name in preset.extends)}." if preset.extends else "",
        format_layer(own_settings),
        format_layer(preset.finetune, "Fine-tuning: "),
        format_layer(preset.transfer, "Transfer: "),
    ]
    values = " ".join(filter(None, sentences))
    return format_table_row(f"`{preset.name}`", preset.description, values)


def generate_settings_page():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    introduction = page.partition(SETTINGS_MARKER)[0] + SETTINGS_MARKER
    lines = [introduction, "| Setting | Default | Meaning |", "|---|---|---|"]
    lines += [format_field_row(key, field) for key, field in iter_setting_fields()]
    lines += ["", "## Algorithm defaults", ""]
    lines += ["| `learning.method` | Settings | Fine-tuning |", "|---|---|---|"]
    for name, entry in ALGORITHMS.items():
        layers = (format_layer(entry.defaults), format_layer(entry.finetune))
        lines.append(format_table_row(f"`{name}`", *layers))
    lines += ["", "## Presets", "", "Each is a file in `bitspeak_core/config/presets`.", ""]
    lines += ["| Preset | Default for | Settings |", "|---|---|---|"]
    lines += [format_preset_row(load_preset(name)) for name in list_preset_names()]
    return "\n".join(lines) + "\n"


def replace_table_rows(page_path, header, rows):
    """Return the page's text, with `rows` as the body of the table that starts with `header`."""
    page = (ROOT / page_path).read_text(encoding="utf-8")
    body = "".join(f"{row}\n" for row in rows)
    pattern = rf"({re.escape(header)}\n\|[-|]+\n)(?:\|.*\n)*"
    new_page, table_count = re.subn(pattern, lambda match: match[1] + body, page)
    assert table_count == 1, f"{page_path} must have 1 table with {header!r}, got {table_count}"
    return new_page


def generate_faults_page():
    rows = []
    for name, fault_class in FAULT_CLASSES.items():
        spec = f"{name}:{fault_class.example}".rstrip(":")
        rows.append(f"| `{spec}` | {fault_class.__doc__} |")
    return replace_table_rows("docs/faults.md", "| Spec | Effect |", rows)


def generate_games_page():
    fields = {}
    for settings_class in GAME_SETTINGS_CLASSES.values():
        fields |= settings_class.model_fields
    rows = [format_field_row(key, field) for key, field in fields.items()]
    return replace_table_rows("docs/games.md", "| Key | Default | Meaning |", rows)


def generate_files():
    """Return the expected text of every generated file, by its path relative to ROOT."""
    return generate_grpc_code() | {
        Path("docs/settings.md"): generate_settings_page(),
        Path("docs/faults.md"): generate_faults_page(),
        Path("docs/games.md"): generate_games_page(),
    }


def write_generated_files():
    for path, text in generate_files().items():
        (ROOT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_generated_files()
