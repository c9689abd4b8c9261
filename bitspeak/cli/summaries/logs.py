"""Summaries of the commands that read message logs."""

from collections.abc import Sequence

from analysis.population.summary_text import describe_population
from analysis.report.estimation import describe_estimation
from bitspeak.cli.dispatch import Result
from bitspeak.cli.summaries.text_layout import format_table, wrap_paragraphs

MAX_CHANGED_MESSAGES = 12
HAMMING_KEYS = ("intra_mean", "inter_mean", "t", "p", "permutation_p")
LISTENING_KEYS = ("bits", "changed")


def _format_value(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _format_bounds(bounds: Sequence[float | None] | None) -> str:
    return " to ".join(map(_format_value, bounds)) if bounds else "-"


def format_analyze_summary(result: Result) -> str:
    lines = []
    for name, team in result["teams"].items():
        lines.append(
            f"Team {name}: sent messages in {team['greedy_rows']:,} rows of {result['read']}"
        )
        lines += [*_format_team_analysis(team), ""]
    lines += result["notes"]
    if result["report"]:
        lines.append(f"Report: {result['report']}")
    return "\n".join(lines).rstrip()


def _format_team_analysis(team: Result) -> list[str]:
    signalling = {f"signalling.{key}": estimate for key, estimate in team["signalling"].items()}
    estimates = team["estimates"] | signalling
    lines = wrap_paragraphs([*team["play"], *describe_population(team)])
    lines += _format_metric_table(team, estimates)
    lines.append(_format_hamming_test(team["hamming"]))
    lines += wrap_paragraphs(describe_estimation(team, {}))
    untrained_rows = team["untrained_rows"]
    if untrained_rows not in (0, team["greedy_rows"]):
        lines.append(f"  untrained: of {untrained_rows:,} rows, and the row count affects metrics")
    if team["topsim"] is not None:
        distances = team["distances"]
        lines.append(
            f"  topsim: {distances['messages']} distance of messages, "
            f"{distances['observations']} distance of observations"
        )
    return lines + wrap_paragraphs(_describe_undefined_metrics(estimates))


def _format_metric_table(team: Result, estimates: dict[str, Result]) -> list[str]:
    rows = [("", "value", f"95% over {team['resampled']}", "untrained", "shuffled")]
    for metric, estimate in estimates.items():
        value = _format_value(estimate["value"])
        interval = _format_bounds(estimate["interval"])
        untrained = _format_value(estimate["untrained"])
        shuffled = _format_value(estimate["shuffled"])
        rows.append((metric, value, interval, untrained, shuffled))
    listening = team.get("listening")
    if listening:
        untrained_listening = listening["untrained"] or {}
        for key in LISTENING_KEYS:
            value = _format_value(listening[key])
            interval = _format_bounds(listening[f"{key}_interval"])
            untrained = _format_value(untrained_listening.get(key))
            rows.append((f"listening.{key}", value, interval, untrained, "-"))
    return format_table(rows)


def _format_hamming_test(hamming: Result) -> str:
    values = {key: _format_value(hamming[key]) for key in HAMMING_KEYS}
    if values["p"] == "0.000":
        values["p"] = "<0.001"
    return "  Hamming: " + ", ".join(f"{key} {value}" for key, value in values.items())


def _describe_undefined_metrics(estimates: dict[str, Result]) -> list[str]:
    """Return a sentence for each reason why a value or an interval is missing."""
    metrics_by_reason: dict[str, list[str]] = {}
    for metric, estimate in estimates.items():
        if estimate["value"] is None:
            reason = estimate["reasons"]["value"]
            metrics_by_reason.setdefault(reason, []).append(metric)
        elif estimate["interval"] is None:
            reason = estimate["reasons"]["interval"]
            metrics_by_reason.setdefault(reason, []).append(f"{metric} interval")
    return [f"No {', '.join(metrics)}: {reason}" for reason, metrics in metrics_by_reason.items()]


def format_compare_summary(result: Result) -> str:
    # Imported here, so that `status` does not wait for it.
    from analysis.commands.compare import COUNT_KEYS

    teams = result["teams"]
    rows = [["team", *COUNT_KEYS]]
    for name, team in teams.items():
        rows.append([name, *(_format_value(team[key]) for key in COUNT_KEYS)])
    lines = format_table(rows, indent="")
    for name, team in teams.items():
        probe = team["probe"]
        if probe:
            lines.append(
                f"\n{name}: the actions agree on {probe['act_alike']:.1%} of "
                f"{probe['observations']} probe observations; "
                f"by chance it would be {probe['by_chance']:.1%}"
            )
        if team["changed_messages"]:
            lines += _format_changed_messages(name, team["changed_messages"])
    lines += result["notes"]
    if result["folder"]:
        lines.append(f"\nTables: {result['folder']}")
    return "\n".join(lines)


def _format_changed_messages(team_name: str, changes: list[Result]) -> list[str]:
    heading = f"\n{team_name}: messages whose action changed"
    if len(changes) > MAX_CHANGED_MESSAGES:
        heading += f" (the first {MAX_CHANGED_MESSAGES}; --out writes all)"
    lines = [heading]
    for change in changes[:MAX_CHANGED_MESSAGES]:
        lines.append(f"  {change['message']}  {change['before']} -> {change['after']}")
    return lines


def format_export_summary(result: Result) -> str:
    unit = "rows" if result["format"] == "csv" else "lines"
    lines = [f"Wrote {count:,} {unit} to {path}" for path, count in result["files"].items()]
    if result["metadata"]:
        lines.append(f"Metadata: {result['metadata']}")
    return "\n".join(lines)
