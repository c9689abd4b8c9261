"""Summaries of the commands that train, evaluate and control one run."""

import json
import re
from collections.abc import Sequence

from analysis.formatting import choose_decimals, format_number
from analysis.population.summary_text import describe_population
from analysis.statistics.verdict import (
    describe_info,
    describe_verdict,
    get_baseline_labels,
    get_return_decimals,
)
from bitspeak.cli.dispatch import Result
from bitspeak.cli.summaries.text_layout import format_table, replace_minus_signs, wrap_paragraphs
from bitspeak_core.config.env_names import describe_still_baseline, format_env_name
from protos.message_space import MessageSpace

PATH_LABELS = {"run": "Run directory", "log": "Log", "report": "Report"}


def _format_channel(faults: Sequence[str]) -> str:
    return " + ".join(faults) if faults else "clean"


def _get_message_space(result: Result) -> MessageSpace:
    return MessageSpace(
        length=result.get("length") or result["bits"],
        vocab_size=result.get("symbols", 2),
        variable_length=result.get("variable_length", False),
    )


def format_train_summary(result: Result) -> str:
    return _format_config(result["config"]) if "config" in result else format_run_summary(result)


def _format_config(config: Result) -> str:
    """Return the settings as a TOML file for `--config`, with each one's layer as a comment."""
    lines = []
    for key, entry in config.items():
        table, separator, name = key.partition(".")
        if not re.fullmatch(r"[A-Za-z0-9_-]*", name):
            name = json.dumps(name, ensure_ascii=False)
        assignment = f"{table}{separator}{name} = {_format_toml_value(entry['value'])}"
        line = f"{assignment:<44}  # {entry['layer']}"
        # A config file may not set an unused setting.
        lines.append(f"# {line}, unused" if entry["unused"] else line)
    return "\n".join(lines)


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {_format_toml_value(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def format_run_summary(result: Result) -> str:
    """Return the summary of `train` or `eval`."""
    env_name = format_env_name(result["env"], result.get("env_args", {}))
    title = f"{env_name}, {_get_message_space(result)}, channel {_format_channel(result['faults'])}"
    if result.get("freeze", "none") != "none":
        title += f", {result['freeze'].title()} frozen"
    if result.get("explorer_from"):
        title += f", with the Explorer of {result['explorer_from']}"
    lines = [title]
    if "updates" in result:
        lines.append(
            f"Trained for {result['tick']:,} ticks ({result['env_steps']:,} steps, "
            f"{result['updates']:,} updates) in {result['train_seconds']:.1f} s"
        )
    for name, team in result["teams"].items():
        lines += ["", *_format_team_summary(name, team, result["env"])]
    lines.append("")
    lines += [f"{label}: {result[key]}" for key, label in PATH_LABELS.items() if result.get(key)]
    return "\n".join(lines)


def _format_team_summary(name: str, team: Result, env: str) -> list[str]:
    is_scripted = team["vocabulary"] is None
    description = "scripted" if is_scripted else f"vocabulary {team['vocabulary']:,}"
    if "cross_play" in team:
        description += " in the whole population"
    if "mean_length" in team:
        description += f", mean length {team['mean_length']:.2f}"
    lines = [f"Team {name}: {description}; mean return over {team['episodes']:,} episodes"]
    lines += _format_return_table(team, "script" if is_scripted else "trained pair", env)
    if team.get("baselines"):
        lines += wrap_paragraphs(describe_verdict(team))
    lines += wrap_paragraphs([*describe_population(team), *describe_info(team)])
    transferred = team.get("carried")
    if transferred:
        lines.append(
            f"  Weights transferred from the parent: of the Observer, {transferred['observer']}; "
            f"of the Explorer, {transferred['explorer']} (its team {transferred['from']})"
        )
    return lines


def _format_return_table(team: Result, policy_label: str, env: str) -> list[str]:
    decimals = get_return_decimals(team)
    evaluations = {policy_label: team}
    if "held_out" in team:
        evaluations["on held-out items"] = team["held_out"]

    mean_returns = []
    for label, evaluation in evaluations.items():
        low, high = evaluation.get("return_interval", (None, None))
        if low is not None:
            label += f" (95%: {low:.{decimals}f} to {high:.{decimals}f})"
        mean_returns.append((label, evaluation["return_mean"]))
    for script, mean_return in team.get("against", {}).items():
        mean_returns.append((f"against scripted {script}", mean_return))
    baselines = team.get("baselines", {})
    for key, label in get_baseline_labels(env).items():
        if key in baselines:
            mean_returns.append((label, baselines[key]))
    return format_table([(label, f"{value:.{decimals}f}") for label, value in mean_returns])


def format_status_summary(result: Result) -> str:
    lines = [
        f"{result['run']}: {result['state']}, tick {result['tick']:,} of {result['ticks']:,}",
        f"Channel: {_format_channel(result['faults'])}",
    ]
    if result["timetable"] != result["faults"]:
        lines.append(f"Fault schedule: {' '.join(result['timetable'])}")
    for role, service in result.get("services", {}).items():
        process = f"pid {service['pid']}" if service["pid"] else "served elsewhere"
        lines.append(f"  {role:<8}  {process}  {service['address'] or 'starting'}")
    if result["rebuilding"]:
        lines.append("This is a copy, which replaces the damaged run once it is complete.")
    if "error" in result:
        lines.append(f"Error: {result['error']}")
    if result["state"] == "interrupted":
        lines.append(f"Resume from the last checkpoint with: {result['resume']}")
    return "\n".join(lines)


def format_watch_summary(result: Result) -> str:
    return f"Console: {result['url']}\nPress Ctrl-C to end it. The run is not affected."


def format_fault_summary(result: Result) -> str:
    channel = _format_channel(result["faults"])
    scheduled = "".join(f" Scheduled: {spec}." for spec in result["planned"])
    return (
        f"From tick {result['tick']} the channel is {channel}.{scheduled}\n"
        f"{result['ticks_left']:,} ticks of training remain, "
        f"and the learning rate is now {result['learning_rate']:.3g}."
    )


def format_stress_summary(result: Result) -> str:
    env_name = format_env_name(result["env"], result["env_args"])
    lines = [f"{env_name}, channel {_format_channel(result['faults'])}"]
    unit = _get_message_space(result).unit
    for name, team in result["teams"].items():
        lines += _format_team_stress(name, team, result["env"], unit)
    lines += ["", f"Table: {result['csv']}", f"Figure: {result['figure']}"]
    return "\n".join(lines)


def _format_team_stress(name: str, team: Result, env: str, unit: str) -> list[str]:
    """Return one team's lines. `unit` is "bit" or "symbol"."""
    decimals = choose_decimals([team["return_mean"], team["still"]])

    def format_return(value: float | None) -> str:
        return replace_minus_signs(format_number(value, decimals))

    lines = [
        f"Team {name}: return {format_return(team['return_mean'])} with no further fault, "
        f"{format_return(team['still'])} {describe_still_baseline(env)}"
    ]
    shuffle_loss_lower_bound = team["shuffle"]["lost_low"]
    messages_matter = shuffle_loss_lower_bound is not None and shuffle_loss_lower_bound > 0
    if not messages_matter:
        lines.append(
            "  Shuffling its messages loses no significant return, so faults have little effect."
        )
    elif team["breaking"]:
        lines.append("  The mildest faults that lose 10% of the return due to the messages:")
        fault_rows = [(row["fault"], format_return(row["return_mean"])) for row in team["breaking"]]
        lines += format_table(fault_rows, indent="    ")

    if not team["bits_that_matter"]:
        lines.append(f"  Masking a single {unit} loses no significant return.")
        return lines
    rows = [(f"{unit} masked alone", "return lost", f"95% interval, for all {unit}s at once")]
    for ablation in team["bits_that_matter"]:
        interval = f"{format_return(ablation['low'])} to {format_return(ablation['high'])}"
        rows.append((str(ablation["bit"]), format_return(ablation["lost"]), interval))
    return lines + format_table(rows)
