"""Rendering page templates. Every value is HTML-escaped, so a user's text cannot become markup."""

import base64
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.ext import Extension
from markupsafe import Markup

from analysis.formatting import choose_decimals, format_number, format_percent, format_significant

JSON_SEPARATORS = (",", ":")
# Jinja's `tojson` replaces each of these characters with a \uXXXX escape.
JSON_ESCAPED_CHARACTERS = "<>&'"
EXTRA_BYTES_PER_ESCAPE = 5


class SavedFigure(NamedTuple):
    """A figure on disk, with its title and caption."""

    stem: Path  # its path without a suffix
    title: str
    caption: str

    def read_data_url(self) -> str:
        """Return the SVG as a data URL for an <img>, in which it cannot run scripts."""
        data = base64.b64encode(Path(f"{self.stem}.svg").read_bytes()).decode()
        return f"data:image/svg+xml;base64,{data}"


def embed_figures(
    figures: Iterable[SavedFigure], page_directory: Path, max_bytes: int
) -> tuple[list[dict[str, Any]], int]:
    """Return each figure's template context, and how many of `max_bytes` remain.

    A figure that exceeds `max_bytes` has None as its `image`, so the page only links to its files.
    """
    entries = []
    remaining_bytes = max_bytes
    for figure in figures:
        data_url = figure.read_data_url()
        remaining_bytes -= len(data_url)
        entries.append(
            {
                "stem": figure.stem.relative_to(page_directory).as_posix(),
                "title": figure.title,
                "caption": figure.caption,
                "image": data_url if remaining_bytes > 0 else None,
            }
        )
    return entries, remaining_bytes


def take_within_budget[T](items: Iterable[T], max_bytes: int) -> list[T]:
    """Return the longest prefix of `items` that takes at most `max_bytes` as JSON in a page."""
    prefix = []
    byte_count = 0
    for item in items:
        text = json.dumps(item, separators=JSON_SEPARATORS)
        escape_count = sum(map(text.count, JSON_ESCAPED_CHARACTERS))
        byte_count += len(text) + EXTRA_BYTES_PER_ESCAPE * escape_count
        if byte_count > max_bytes:
            break
        prefix.append(item)
    return prefix


class _StripIndentation(Extension):
    """Removes a template's indentation, which would be repeated in every row of a long table."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"^ +", "", source, flags=re.MULTILINE)


def render_template(template_name: str, **context: Any) -> str:
    """Return the HTML of a file in `templates/`. An undefined variable raises an error."""
    loader = jinja2.PackageLoader("analysis.report")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        extensions=[_StripIndentation],
    )

    def include_raw(file_name: str) -> Markup:
        """Return one of our scripts or style sheets, neither rendered nor escaped."""
        source, _, _ = loader.get_source(environment, file_name)
        return Markup(source)

    environment.filters["number"] = format_number
    environment.filters["percent"] = format_percent
    environment.filters["significant"] = format_significant
    environment.globals["choose_decimals"] = choose_decimals
    environment.globals["include_raw"] = include_raw
    environment.policies["json.dumps_kwargs"] = {"separators": JSON_SEPARATORS, "allow_nan": False}
    return environment.get_template(template_name).render(context)
