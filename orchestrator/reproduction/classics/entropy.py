"""Do messages carry only as much information as the task needs?"""

from orchestrator.reproduction.building_blocks import Claim, Experiment, Row, Stage, Table
from orchestrator.reproduction.measures import SHARE, analysed, averaged, less, of_team, returned

SOURCE = """Kharitonov, Chaabouni, Bouchacourt and Baroni (2020), Entropy minimization in emergent
languages, ICML."""
DIFFERENCES = """As in their Guess Number, the Explorer sees some of 8 binary digits, and receives
one symbol. They have 1,024 symbols and hide up to 8 digits. We have 256 and hide up to 4, since
these agents did not learn 6. Their Gumbel-softmax runs relax the symbol in training, and ours is
discrete throughout. Our Observer is linear, with weight decay. The margin of 0.5 bits is ours."""

DIGIT_COUNT = 8
# The digits that the Explorer does not see. A message needs at least as many bits of entropy.
HIDDEN_DIGIT_COUNTS = (4, 3, 2, 1)
MARGIN = 0.5  # in bits
MIN_ACCURACY = 0.9
GAME_SETTINGS = {
    "env": "reconstruction",
    "env_args.attributes": DIGIT_COUNT,
    "env_args.values": 2,
    "symbols": 256,
    "length": 1,
}
# Normalized logits would keep every symbol in use, and so decide the claim.
TRAINING_SETTINGS = {
    "preset": "supervised",
    "ticks": 1500,
    "observer.normalise": False,
    "observer.noise": 0.8,
    "observer.sharpness": 0.75,
    "observer.rate_scale": 0.03,
    "explorer.weight_decay": 0,
    "learning.batch": 384,
    "learning.momentum": 0.6,
    "learning.schedule": "quadratic",
}


def experiment() -> Experiment:
    stages = {
        hidden_count: Stage(
            f"hidden-{hidden_count}",
            GAME_SETTINGS | TRAINING_SETTINGS | {"env_args.shown": DIGIT_COUNT - hidden_count},
            logs=["untrained"] if hidden_count == 1 else [],
        )
        for hidden_count in HIDDEN_DIGIT_COUNTS
    }
    entropies = {
        hidden_count: of_team(stage, "entropy_bits") for hidden_count, stage in stages.items()
    }

    entropy_rows = []
    accuracy_rows = []
    for hidden_count, stage in stages.items():
        label = f"{hidden_count} of {DIGIT_COUNT} digits hidden"
        entropy_rows.append(Row(label, hidden_count, entropies[hidden_count]))
        accuracy_rows.append(Row(label, None, returned(stage)))
    untrained_entropy = analysed(stages[1], "agent", "estimates", "entropy_bits", "untrained")
    entropy_rows.append(Row("before training", None, untrained_entropy))
    tables = [
        Table(
            "entropy",
            "Entropy of the messages",
            entropy_rows,
            limits=(0, DIGIT_COUNT),
            unit="bits",
            reference="needed",
        ),
        Table("accuracy", "Accuracy", accuracy_rows, digits=3, limits=SHARE),
    ]

    minimality_parts = {
        f"{hidden_count} needed + {MARGIN} − entropy": less(hidden_count + MARGIN, entropy)
        for hidden_count, entropy in entropies.items()
    }
    mean_accuracy = averaged(returned(stage) for stage in stages.values())
    minimality_parts[f"mean accuracy − {MIN_ACCURACY}"] = less(mean_accuracy, MIN_ACCURACY)
    claims = [
        Claim(
            "entropy",
            "Messages carry only as much information as the task needs",
            minimality_parts,
        ),
        Claim(
            "entropy-falls",
            "They carry less when the task needs less",
            {"entropy with 4 digits hidden − with 1": less(entropies[4], entropies[1])},
        ),
    ]
    return Experiment(
        "Entropy minimisation",
        list(stages.values()),
        tables,
        claims,
        source=SOURCE,
        differences=DIFFERENCES,
    )
