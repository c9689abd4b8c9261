"""The paper's five experiments: their stages, the published results, and the claims.

Table, figure and section numbers are the paper's. In `simple_tag` the team `agent` is the prey.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from bitspeak_core.config.algorithms import ConfigLayer
from bitspeak_core.config.presets import load_preset
from orchestrator.reproduction import pictures
from orchestrator.reproduction.building_blocks import (
    Claim,
    Experiment,
    Measure,
    Row,
    Stage,
    Table,
)
from orchestrator.reproduction.measures import (
    analysed,
    averaged,
    compared,
    kept,
    less,
    log_ratio,
    of_team,
    returned,
)

PAPER_EPOCH_TICKS = 25  # the paper's epoch is one episode in one environment
# A loss of return that is negligible: a tenth of what `chase` gains over the random policy.
NONINFERIORITY_MARGIN = 4
# The limits of the team `agent`'s return. It gets no positive reward in either environment.
NEGATIVE_LIMITS = (-math.inf, 0)
# By team in `simple_tag`.
RETURN_LIMITS = {"adversary": (0, math.inf), "agent": NEGATIVE_LIMITS}
OPPONENT_SCRIPTS = {"adversary": "random", "agent": "chase"}
MATCHUP_LABELS = {"adversary": "adversaries against random prey", "agent": "prey against chase"}


def make_tag_stage(
    name: str,
    settings: ConfigLayer | None = None,
    parent: Stage | None = None,
    under_paper: ConfigLayer | None = None,
    **stage_fields: Any,
) -> Stage:
    """Return a `simple_tag` stage of 500 epochs, or a third of the default preset's length."""
    return Stage(
        f"tag-{name}",
        settings={"env": "simple_tag", "bits": 16, "ticks": 2000} | (settings or {}),
        parent=parent,
        under_paper={"ticks": 500 * PAPER_EPOCH_TICKS} | (under_paper or {}),
        **stage_fields,
    )


# On `simple`, by the number of bits.
BASE_STAGES = {
    bits: Stage(f"{bits}bit", {"bits": bits}, logs=["untrained"]) for bits in (5, 8, 10, 16)
}
# The paper's code transfers only the Explorer's weights.
TRANSFER_STAGE = make_tag_stage(
    "from-simple", parent=BASE_STAGES[16], under_paper={"reset": "observer"}, logs=["untrained"]
)
# The control for transfer, which has the same schedules and no pretrained weights.
SCRATCH_STAGE = make_tag_stage("scratch", under_paper=load_preset("paper").transfer)
# By the number of masked bits, the number of epochs and the learning rate.
MASKED_STAGES = {
    (masked_bits, epochs, rate): Stage(
        f"mask{masked_bits}-{epochs}-{rate}",
        {"fault": f"mask:{16 - masked_bits}-15", "learning.rate": rate},
        parent=BASE_STAGES[16],
        epochs=epochs,
    )
    for masked_bits, epochs, rate in product((8, 12), (100, 300), (0.01, 0.0001))
}

# The paper's returns in section 3.4. The keys are those of MASKED_STAGES.
PAPER_UNMASKED_RETURN = -53.85
PAPER_MASKED_RETURNS = {
    (8, 100, 0.01): -159.36,
    (8, 100, 0.0001): -83.01,
    (8, 300, 0.01): -84.96,
    (8, 300, 0.0001): -87.87,
}


def make_return_table(name: str, title: str, rows: list[Row], baseline_stage: Stage) -> Table:
    """Return a table of the team `agent`'s returns, with `baseline_stage`'s `still` baseline."""
    return Table(name, title, rows, still=returned(baseline_stage, "still"), limits=NEGATIVE_LIMITS)


def make_bits_experiment() -> Experiment:
    """Return section 3.1: training on `simple` with 5, 8, 10 and 16 bits."""
    paper_untrained_returns = {5: -146.54, 8: -148.59, 10: -137.66, 16: -99.31}
    paper_trained_returns = {5: -49.96, 8: -48.14, 10: -42.95, 16: -50.27}
    paper_vocabularies = {5: 18, 8: 31, 10: 69, 16: 233}

    return_rows = []
    vocabulary_rows = []
    figures = []
    for bits, stage in BASE_STAGES.items():
        untrained_return = returned(stage, "untrained")
        return_rows += [
            Row(f"{bits} bits, before training", paper_untrained_returns[bits], untrained_return),
            Row(f"{bits} bits, after training", paper_trained_returns[bits], returned(stage)),
        ]
        vocabulary_rows.append(
            Row(
                f"{bits} bits, of {2**bits:,}",
                paper_vocabularies[bits],
                of_team(stage, "vocabulary"),
                limits=(1, 2**bits),
            )
        )
        figure_number = 2 if bits == 8 else 9
        title = f"Reward by step, {bits} bits (Figure {figure_number})"
        figures.append(pictures.rewards(title, {"trained": stage}, untrained=stage))
    figures.append(pictures.heatmap("Action given message, 8 bits (Figure 3)", BASE_STAGES[8]))
    figures.append(pictures.heatmap("Action given message, 5 bits (Figure 8)", BASE_STAGES[5]))

    stages = list(BASE_STAGES.values())

    def measure_gain(baseline: str) -> Measure:
        return averaged(less(returned(stage), returned(stage, baseline)) for stage in stages)

    tables = [
        make_return_table("return", "Return (Table 1)", return_rows, BASE_STAGES[8]),
        Table("vocabulary", "Messages used (Table 2)", vocabulary_rows, digits=0),
    ]
    claims = [
        Claim(
            "1", "Training improves the return", {"trained − untrained": measure_gain("untrained")}
        ),
        Claim(
            "1+",
            "The pair beats standing still, and needs its messages",
            {
                "trained − standing still": measure_gain("still"),
                "trained − shuffled": measure_gain("shuffle"),
            },
        ),
    ]
    return Experiment("3.1 Modelling communication", stages, tables, claims, figures)


def make_stability_experiment() -> Experiment:
    """Return section 3.2: how much of the vocabulary survives 200 more epochs of training."""
    count_keys = ("after", "common", "new", "missed", "changed")
    # By the number of bits and the learning rate.
    paper_counts = {
        (16, 0.01): (242, 34, 208, 199, 13),
        (16, 0.001): (255, 165, 90, 68, 41),
        (16, 0.0001): (259, 198, 61, 35, 12),
        (8, 0.01): (28, 15, 13, 18, 3),
        (8, 0.001): (33, 23, 10, 10, 7),
        (8, 0.0001): (30, 27, 3, 6, 4),
    }
    paper_returns = {0.01: None, 0.001: -109.71, 0.0001: -53.25}  # with 16 bits, by learning rate
    stages = {
        (bits, rate): Stage(
            f"{bits}bit-more-{rate}", {"learning.rate": rate}, parent=BASE_STAGES[bits], epochs=200
        )
        for bits, rate in paper_counts
    }

    rows = [Row("before more training", -56.96, returned(BASE_STAGES[16]))]
    for rate, paper_return in paper_returns.items():
        rows.append(Row(f"rate {rate}", paper_return, returned(stages[16, rate])))
    tables = [make_return_table("return", "Return, 16 bits (Table 3)", rows, BASE_STAGES[16])]

    for bits, table_number in ((16, 4), (8, 8)):
        rows = []
        for rate in paper_returns:
            for key, paper_count in zip(count_keys, paper_counts[bits, rate], strict=True):
                count = compared(stages[bits, rate], "agent", key)
                rows.append(Row(f"rate {rate}, {key}", paper_count, count, limits=(0, 2**bits)))
        title = f"Messages after more training, {bits} bits (Table {table_number})"
        tables.append(Table(f"{bits}bit", title, rows, digits=0))

    retention_gain = averaged(
        less(kept(stages[bits, 0.0001]), kept(stages[bits, 0.01])) for bits in (8, 16)
    )
    part_name = "share kept, at 0.0001 − at 0.01"
    claim = Claim(
        "2",
        "A lower rate keeps more of the vocabulary",
        parts={part_name: retention_gain},
        limits={part_name: (-1, 1)},
    )
    return Experiment("3.2 Stability", list(stages.values()), tables, [claim])


def measure_return_against_script(stage: Stage, team: str) -> Measure:
    """Return the measure of a team's return against its fixed opponent in OPPONENT_SCRIPTS."""
    return lambda runs: float(runs.team(stage, team)["against"][OPPONENT_SCRIPTS[team]])


def make_matchup_table(
    team: str, stages: Mapping[str, Stage], *extra_rows: Row, unit: str = ""
) -> Table:
    """Return the table of a team's return against its fixed opponent, for each labeled stage."""
    rows = [
        Row(label, None, measure_return_against_script(stage, team))
        for label, stage in stages.items()
    ]
    title = f"Return of the {MATCHUP_LABELS[team]}"
    return Table(team, title, [*rows, *extra_rows], limits=RETURN_LIMITS[team], unit=unit)


def make_transfer_claim() -> Claim:
    parts = {}
    for team, matchup in MATCHUP_LABELS.items():
        transfer_gain = less(
            measure_return_against_script(TRANSFER_STAGE, team),
            measure_return_against_script(SCRATCH_STAGE, team),
        )
        part_name = f"{matchup}: from simple − scratch + {NONINFERIORITY_MARGIN}"
        parts[part_name] = less(transfer_gain, -NONINFERIORITY_MARGIN)

    retention = averaged(kept(TRANSFER_STAGE, team) for team in MATCHUP_LABELS)
    vocabulary_part_name = "a half − the share of the vocabulary kept"
    parts[vocabulary_part_name] = less(0.5, retention)
    text = "Transfer costs no return, but loses the vocabulary"
    return Claim("3", text, parts, limits={vocabulary_part_name: (-0.5, 0.5)})


def make_transfer_experiment() -> Experiment:
    """Return section 3.3: transfer from `simple` to `simple_tag`."""
    parent = BASE_STAGES[16]
    # By team, an evaluation of its random policy against its fixed opponent.
    random_evaluations = {
        "adversary": {"script": {"adversary": "random", "agent": "random"}},
        "agent": {"script": {"adversary": "chase", "agent": "random"}},
    }
    untrained_stage = make_tag_stage(
        "untrained", {"ticks": 0}, parent, under_paper={"ticks": 0}, evaluations=random_evaluations
    )
    stages = {
        "not trained on tag": untrained_stage,
        "from scratch": SCRATCH_STAGE,
        "from simple": TRANSFER_STAGE,
        "frozen Explorer": make_tag_stage("frozen", {"freeze": "explorer"}, parent),
        # The control for freezing has the parent Explorer's architecture, and random weights.
        "frozen random Explorer": make_tag_stage(
            "frozen-random", {"freeze": "explorer", "reset": "explorer"}, parent
        ),
    }
    paper_returns = {"not trained on tag": -84.70, "from scratch": -21.31, "from simple": -21.29}
    paper_overlap = {"before": 233, "after": 7255, "common": 44, "changed": 18}

    def measure_random_return(team: str) -> Measure:
        return lambda runs: float(runs.team(untrained_stage, team, evaluation=team)["return_mean"])

    rows = [
        Row(label, paper_returns.get(label), returned(stage)) for label, stage in stages.items()
    ]
    title = "The prey's return in self-play (Table 5)"
    tables = [make_return_table("return", title, rows, SCRATCH_STAGE)]
    for team in MATCHUP_LABELS:
        random_row = Row("acting at random", None, measure_random_return(team))
        tables.append(make_matchup_table(team, stages, random_row))
    rows = [
        Row(key, paper_count, compared(TRANSFER_STAGE, "agent", key), limits=(0, 2**16))
        for key, paper_count in paper_overlap.items()
    ]
    tables.append(Table("overlap", "The prey's messages against those of simple", rows, digits=0))

    plotted_stages = {label: stages[label] for label in paper_returns}
    return Experiment(
        "3.3 Transfer to simple_tag",
        list(stages.values()),
        tables,
        claims=[make_transfer_claim()],
        figures=[pictures.rewards("The prey's reward by step (Figure 4)", plotted_stages)],
    )


def make_breakdown_claim(number: str, masked_bits: int) -> Claim:
    stage = MASKED_STAGES[masked_bits, 300, 0.01]
    unmasked_return = returned(BASE_STAGES[16])
    initial_return = returned(stage, "start")
    final_return = returned(stage)
    recovered_loss = log_ratio(initial_return, final_return)
    remaining_loss = log_ratio(final_return, unmasked_return)
    parts = {
        "log of the cost when struck ÷ after 300 epochs at 0.01": recovered_loss,
        "log of the cost after them ÷ before the mask": remaining_loss,
    }
    text = f"Training regains some, not all, after {masked_bits} bits are lost"
    return Claim(number, text, parts)


def make_breakdown_experiment() -> Experiment:
    """Return section 3.4: recovery after 8 or 12 of 16 bits are masked."""
    unmasked_stage = BASE_STAGES[16]
    tables = []
    for masked_bits in (8, 12):
        rows = [
            Row("before the mask", PAPER_UNMASKED_RETURN, returned(unmasked_stage)),
            Row("when it strikes", None, returned(MASKED_STAGES[masked_bits, 300, 0.01], "start")),
        ]
        for key, stage in MASKED_STAGES.items():
            stage_masked_bits, epochs, rate = key
            if stage_masked_bits == masked_bits:
                label = f"{epochs} epochs at rate {rate}"
                rows.append(Row(label, PAPER_MASKED_RETURNS.get(key), returned(stage)))
        title = f"Return with the last {masked_bits} of 16 bits masked"
        if masked_bits == 8:
            title += " (Tables 6 and 7)"
        tables.append(make_return_table(f"mask{masked_bits}", title, rows, unmasked_stage))

    figures = []
    for epochs, figure_number in ((100, 5), (300, 6)):
        plotted_stages = {"before the mask": unmasked_stage}
        for rate in (0.01, 0.0001):
            plotted_stages[f"rate {rate}"] = MASKED_STAGES[8, epochs, rate]
        title = f"Reward by step, {epochs} epochs after the mask (Figure {figure_number})"
        figures.append(pictures.rewards(title, plotted_stages))

    claims = [make_breakdown_claim("4", masked_bits=8), make_breakdown_claim("4+", masked_bits=12)]
    return Experiment("3.4 Breakdown", list(MASKED_STAGES.values()), tables, claims, figures)


def make_hamming_experiment() -> Experiment:
    """Return section 3.5: Hamming distances within and between the prey's actions."""

    def measure_hamming(key: str) -> Measure:
        return analysed(TRANSFER_STAGE, "agent", "hamming", key)

    effect = measure_hamming("effect")
    untrained_effect = measure_hamming("untrained_effect")
    rows = [
        Row("mean distance within an action", 6.96, measure_hamming("intra_mean"), limits=(0, 16)),
        Row("mean distance between actions", 7.70, measure_hamming("inter_mean"), limits=(0, 16)),
        Row("t", -3.05, measure_hamming("t")),
        Row("p of the t-test", 0.016, measure_hamming("p"), limits=(0, 1)),
        Row("p of the permutation test", None, measure_hamming("permutation_p"), limits=(0, 1)),
        Row("effect", None, effect),
        Row("effect in the untrained pair", None, untrained_effect),
    ]
    claims = [
        Claim("5", "Messages for one action are closer together", {"effect": effect}),
        Claim(
            "5+",
            "They are closer than in the untrained pair",
            {"effect − untrained": less(effect, untrained_effect)},
        ),
    ]
    return Experiment(
        "3.5 Hamming distances",
        stages=[TRANSFER_STAGE],
        tables=[Table("tests", "The prey's language (Tables 9 and 10)", rows, digits=3)],
        claims=claims,
        figures=[pictures.hamming_matrix("Hamming distances (Figure 7)", TRANSFER_STAGE)],
    )


def make_claim_3_experiment() -> Experiment:
    """Return only the stages that claim 3 needs, with 20 seeds, since 5 leave it undecided."""
    stages = {"from scratch": SCRATCH_STAGE, "from simple": TRANSFER_STAGE}
    return Experiment(
        "3.3 Transfer, with more seeds",
        stages=list(stages.values()),
        tables=[make_matchup_table(team, stages, unit="return") for team in MATCHUP_LABELS],
        claims=[make_transfer_claim()],
        seeds=20,
    )


def make_claim_4_experiment() -> Experiment:
    """Return the same for claims 4 and 4+, whose runs are shorter and whose effects are smaller."""
    stages = []
    rows = [Row("before the mask", PAPER_UNMASKED_RETURN, returned(BASE_STAGES[16]))]
    for masked_bits in (8, 12):
        key = (masked_bits, 300, 0.01)
        stage = MASKED_STAGES[key]
        stages.append(stage)
        rows += [
            Row(f"when {masked_bits} bits are lost", None, returned(stage, "start")),
            Row(f"300 epochs after {masked_bits}", PAPER_MASKED_RETURNS.get(key), returned(stage)),
        ]
    tables = [make_return_table("masks", "Return on simple", rows, BASE_STAGES[16])]
    claims = [make_breakdown_claim("4", masked_bits=8), make_breakdown_claim("4+", masked_bits=12)]
    return Experiment("3.4 Breakdown, with more seeds", stages, tables, claims, seeds=50)


# By the name that `bitspeak reproduce` takes.
PAPER_EXPERIMENTS = {
    "bits": make_bits_experiment,
    "stability": make_stability_experiment,
    "transfer": make_transfer_experiment,
    "breakdown": make_breakdown_experiment,
    "hamming": make_hamming_experiment,
}
EXPERIMENTS = PAPER_EXPERIMENTS | {
    "claim-3": make_claim_3_experiment,
    "claim-4": make_claim_4_experiment,
}
