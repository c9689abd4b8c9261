"""Do frequent items get short messages, and only under a length cost?"""

from analysis.messages import PAD
from orchestrator.reproduction.building_blocks import (
    Claim,
    Experiment,
    Measure,
    Row,
    Runs,
    Stage,
    Table,
)
from orchestrator.reproduction.measures import SHARE, codebook, less, returned

SOURCE = """Chaabouni, Kharitonov, Dupoux and Baroni (2019), Anti-efficient encoding in emergent
communication, NeurIPS."""
DIFFERENCES = """As in theirs, items follow a power law, and one symbol ends a message. Their agents
are recurrent. Ours are linear, and encode 100 items in up to 6 symbols from an alphabet of 8.
Our length cost decays from 0.5 to 0.1. The margin of 0.25 symbols is ours."""

MAX_LENGTH = 6
LENGTH_COST = 0.1
MARGIN = 0.25  # in symbols
GAME_SETTINGS = {
    "env": "reconstruction",
    "env_args.attributes": 1,
    "env_args.values": 100,
    "env_args.frequencies": "zipf",
    "symbols": 8,
    "length": MAX_LENGTH,
    "variable_length": True,
    "observer.first_length_cost": 0.5,
    "preset": "supervised-one-attribute",  # normalized logits would resist the length cost
}
# The items are in order of decreasing frequency.
RANK_GROUPS = {
    "the 10 commonest": slice(10),
    "the next 40": slice(10, 50),
    "the 50 rarest": slice(50, 100),
}


def measure_length(stage: Stage, rank_group: str) -> Measure:
    """Return the measure of the mean message length of the items in `rank_group`."""

    def compute_mean_length(runs: Runs) -> float:
        messages = codebook(runs, stage)[RANK_GROUPS[rank_group]]
        return float((messages != PAD).sum(axis=1).mean())

    return compute_mean_length


def measure_length_gap(stage: Stage) -> Measure:
    """Return the measure of the rare items' mean length minus the frequent items'."""
    return less(measure_length(stage, "the 50 rarest"), measure_length(stage, "the 10 commonest"))


def experiment() -> Experiment:
    no_cost_stage = Stage("free", GAME_SETTINGS)
    cost_stage = Stage("priced", GAME_SETTINGS | {"length_cost": LENGTH_COST})
    stages = {"no cost": no_cost_stage, f"cost {LENGTH_COST}": cost_stage}

    length_rows = [
        Row(f"{label}, {rank_group}", None, measure_length(stage, rank_group))
        for label, stage in stages.items()
        for rank_group in RANK_GROUPS
    ]
    accuracy_rows = [Row(label, None, returned(stage)) for label, stage in stages.items()]
    tables = [
        Table(
            "length",
            "Mean length of the items' messages",
            length_rows,
            limits=(0, MAX_LENGTH),
            unit="symbols",
        ),
        Table("accuracy", "Accuracy", accuracy_rows, digits=3, limits=SHARE),
    ]

    gap_with_cost = measure_length_gap(cost_stage)
    gap_without_cost = measure_length_gap(no_cost_stage)
    claims = [
        Claim(
            "abbreviation",
            "Frequent items get short messages only under a length cost",
            {
                "under the cost: rare items' length − common ones'": gap_with_cost,
                f"with none: {MARGIN} − that gap": less(MARGIN, gap_without_cost),
            },
        ),
        Claim(
            "anti-efficiency",
            "With no cost, they get the longest",
            {"with no cost: common items' length − rare ones'": less(0, gap_without_cost)},
        ),
    ]
    return Experiment(
        "The law of abbreviation",
        list(stages.values()),
        tables,
        claims,
        source=SOURCE,
        differences=DIFFERENCES,
        seeds=10,
    )
