"""Whether a pair learned, whether its messages matter, and what limits its return.

The command's summary and the report both show these sentences. A gain is the pair's return minus
a baseline's on the same episodes, as a dict of `mean`, `low` and `high`. The blind baselines are
`random` and `still`, which ignore observations.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from analysis.formatting import choose_decimals, format_number, format_with_interval
from bitspeak_core.config.env_names import describe_still_baseline
from bitspeak_core.config.schema import Settings

TeamSummary = Mapping[str, Any]
Gain = Mapping[str, Any]

# A difference in return matters from this fraction of the range from blind to best.
MIN_RELATIVE_DIFFERENCE = 0.05
ACCURACY_DECIMALS = 4
MIN_RELIABLE_ITEMS = 100
FEW_ITEMS_WARNING = "With so few, the choice of items matters more than the interval shows."


def get_return_decimals(team: TeamSummary) -> int:
    """Return the number of decimals with which to show a team's returns."""
    is_accuracy = team.get("return_range") in ([0, 1], [1, 1], [0, 0])
    if is_accuracy:
        return ACCURACY_DECIMALS
    return choose_decimals([team["return_mean"], *team.get("baselines", {}).values()])


def get_baseline_labels(env: str) -> dict[str, str]:
    """Return the display label of each key of a summary's `baselines`."""
    return {
        "start": "before this run's training",
        "full_sight": "with full sight and no channel",
        "shuffle": "with shuffled messages",
        "untrained": "untrained pair",
        "still": describe_still_baseline(env),
        "random": "acting at random",
    }


def compute_verdict(team: TeamSummary, env: str) -> dict[str, Any]:
    """Return a team's `verdict`, from the `gains` in its summary.

    Returns:
        A dict with these keys:
            learned: `yes` if the pair significantly beats both blind baselines, `no` if even its
                mean fails to beat one of them, and else `unclear`.
            messages: `help`, `hurt` or `unclear`, from the gain over shuffled messages.
            sentences: a sentence on each of the two.
    """
    learned, learning_sentence = _judge_learning(team, env)
    messages, message_sentence = _judge_messages(team)
    return {
        "learned": learned,
        "messages": messages,
        "sentences": [learning_sentence, message_sentence],
    }


def _judge_learning(team: TeamSummary, env: str) -> tuple[str, str]:
    random_gain = team["gains"]["random"]
    still_gain = team["gains"]["still"]
    if _is_significantly_positive(random_gain) and _is_significantly_positive(still_gain):
        learned = "yes"
        conclusion = "The pair has learned"
    elif random_gain["mean"] <= 0 or still_gain["mean"] <= 0:
        learned = "no"
        conclusion = "The pair does no better than a policy that ignores observations"
    else:
        learned = "unclear"
        conclusion = "It is unclear whether the pair has learned"
    decimals = get_return_decimals(team)
    return learned, (
        f"{conclusion}: its lead is {_format_gain(random_gain, decimals)} over acting at random, "
        f"and {_format_gain(still_gain, decimals)} over {describe_still_baseline(env)}."
    )


def _judge_messages(team: TeamSummary) -> tuple[str, str]:
    if team["vocabulary"] == 1:
        return "unclear", "It only ever sends one message, which carries no information."
    gain = team["gains"]["shuffle"]
    decimals = get_return_decimals(team)
    if _is_significantly_negative(gain):
        improvement = _format_gain(gain, decimals, sign=-1)
        return "hurt", f"Its messages hurt: shuffling them gains {improvement}."
    loss = _format_gain(gain, decimals)
    if _is_significantly_positive(gain):
        return "help", f"Its messages matter: shuffling them loses {loss}."
    return "unclear", f"There is no clear sign that its messages matter: shuffling loses {loss}."


def _is_significantly_positive(gain: Gain) -> bool:
    return gain["low"] is not None and gain["low"] > 0


def _is_significantly_negative(gain: Gain) -> bool:
    return gain["high"] is not None and gain["high"] < 0


def _format_gain(gain: Gain, decimals: int, sign: int = 1) -> str:
    mean = sign * gain["mean"]
    if gain["low"] is None:
        return f"{format_number(mean, decimals)} (one episode gives no interval)"
    low, high = sorted([sign * gain["low"], sign * gain["high"]])
    return format_with_interval(mean, low, high, decimals, "95%: ")


def diagnose_bottleneck(
    team: TeamSummary,
    settings: Settings,
    solved: bool,
    faults: Sequence[str],
    action_bits: int,
    ticks: int,
    late_rise: float | None,
) -> tuple[str, str]:
    """Return what limits the return (`channel`, `training` or `task`), and a sentence of advice.

    Args:
        team: the team's summary, with its verdict and its `full_sight` baseline.
        settings: the run's settings.
        solved: whether full sight significantly beats both blind baselines.
        faults: the faults that were active in the evaluation.
        action_bits: the number of bits that can encode every action.
        ticks: the number of ticks trained.
        late_rise: the increase in greedy return at the end of training, if it is known.
    """
    baselines = team["baselines"]
    pair_return = team["return_mean"]
    full_sight_return = baselines["full_sight"]
    blind_return = max(baselines["random"], baselines["still"])
    best_return = max(full_sight_return, pair_return)
    min_difference = MIN_RELATIVE_DIFFERENCE * abs(best_return - blind_return)

    default_ticks = Settings.model_fields["ticks"].default
    more_ticks = f"--ticks {max(default_ticks, 2 * ticks)}"
    return_text = format_number(full_sight_return, get_return_decimals(team))
    evidence = f"with full sight the same learner gets {return_text}"

    gain = team["gains"]["full_sight"]
    if solved and _is_significantly_negative(gain) and -gain["mean"] > min_difference:
        advice = _suggest_channel_change(team, settings, faults, action_bits)
        if advice:
            return "channel", f"The channel is the limit: {evidence}. {advice}."
        return "training", (
            f"The pair has yet to catch up: {evidence}, and {settings.message_space} can encode "
            f"every action. Try {more_ticks}."
        )
    if (late_rise or 0) > min_difference and pair_return < team["return_range"][1]:
        return "training", (
            f"The channel is not the limit, as {evidence}, and the greedy return was still "
            f"improving at the end. Try {more_ticks}."
        )
    if not solved and team["verdict"]["learned"] != "yes":
        if ticks < default_ticks:
            return "training", (
                f"It is too early to judge the channel: even {evidence}. Try {more_ticks}."
            )
        return "task", (
            f"The task is the limit, not the channel: even {evidence}. Try {more_ticks}, "
            "denser rewards, or observations that need no memory."
        )
    return "task", f"The channel is not the limit: {evidence}."


def _suggest_channel_change(
    team: TeamSummary, settings: Settings, faults: Sequence[str], action_bits: int
) -> str | None:
    """Return advice if a fault, the capacity or a frozen agent can explain a gap to full sight."""
    if faults:
        return "Try more ticks of training under this fault, or more bits"
    message_count = settings.message_space.message_count
    if message_count.bit_length() <= action_bits:
        advice = f"Try a fresh run with --bits {action_bits}, which can encode every action"
        if team["vocabulary"] < message_count:
            advice += f", or another seed: this one uses only {team['vocabulary']} messages"
        return advice
    if settings.freeze != "none":
        return f"The {settings.freeze.title()} is frozen, so try without that"
    return None


def describe_verdict(team: TeamSummary) -> list[str]:
    """Return the sentences of a team's verdict, and the number of episodes that it is based on."""
    if "verdict" not in team:
        return [
            "This run stores no intervals, and its shuffled baseline is not sound. "
            "For a verdict, run bitspeak eval on it."
        ]
    sentences = list(team["verdict"]["sentences"])
    baseline_episodes = team["baseline_episodes"]
    if baseline_episodes < team["episodes"]:
        sentences.append(
            f"The baselines and leads are of the first {baseline_episodes:,} episodes."
        )
    return sentences


def describe_info(team: TeamSummary) -> list[str]:
    """Return sentences on the environment's final `info` values, and on the held-out items."""
    sentences = _describe_info_means(team)
    held_out = team.get("held_out")
    if not held_out:
        return sentences
    decimals = get_return_decimals(team)
    mean_return = format_number(held_out["return_mean"], decimals)
    low, high = held_out["gap_interval"]
    gap = format_with_interval(held_out["gap"], low, high, decimals, "95% over items: ")
    held_out_sentence = (
        f"On the {held_out['items']:,} items unseen in training it gets {mean_return}, "
        f"a gap of {gap}."
    )
    return [*sentences, " ".join([held_out_sentence, *_describe_info_means(held_out)])]


def _describe_info_means(summary: TeamSummary) -> list[str]:
    info = summary.get("info", {})
    means = ", ".join(f"{key} {mean:.4g}" for key, mean in info.items())
    if not all(key.startswith("accuracy.") for key in info):
        return [f"The means of the environment's last info: {means}."]
    if len(info) > 1:  # the accuracy of a single attribute is the return
        return [f"Accuracy by attribute: {means.replace('accuracy.', '')}."]
    return []
