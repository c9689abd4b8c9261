"""Does some noise on the channel make a language more compositional?"""

from orchestrator.reproduction.building_blocks import Claim, Experiment, Row, Stage, Table
from orchestrator.reproduction.measures import SHARE, less, of_team

SOURCE = """Kuciński, Korbak, Kołodziej and Miłoś (2021), Catalytic role of noise and necessity of
inductive biases in the emergence of compositional communication, NeurIPS."""
DIFFERENCES = """Only the claim, and topsim as its measure, are theirs. They find that the range of
noise that helps depends on the model and the data, and ours are our own: 2 attributes of 5 values,
2 symbols of 5, and one hidden layer each. The level 0.1 was fixed beforehand."""

NOISE_LEVELS = (0, 0.05, 0.1, 0.2, 0.4)
CLAIM_NOISE_LEVEL = 0.1
GAME_SETTINGS = {
    "env": "reconstruction",
    "env_args.attributes": 2,
    "env_args.values": 5,
    "env_args.held_out": 0,
    "symbols": 5,
    "length": 2,
    "record.episodes": 2000,
}
TRAINING_SETTINGS = {
    "preset": "supervised",
    "ticks": 300,
    # Linear agents could hardly represent a language that is not compositional.
    "observer.hidden": [64],
    "observer.rate_scale": 0.06,
    "explorer.hidden": [64],
    "explorer.rate_scale": 0.06,
    "explorer.weight_decay": 0.6,
    # Normalized logits would shape the language in every stage.
    "observer.normalise": False,
    "observer.noise": 0.8,
    "observer.sharpness": 0.75,
    "learning.batch": 384,
    "learning.momentum": 0.6,
    "learning.schedule": "quadratic",
}


def experiment() -> Experiment:
    stages = {
        level: Stage(
            f"swap-{level}",
            GAME_SETTINGS | TRAINING_SETTINGS | {"fault": f"swap:{level}" if level else "none"},
            evaluations={"clean": {"fault": "none"}},
        )
        for level in NOISE_LEVELS
    }

    def make_rows(key: str) -> list[Row]:
        return [
            Row(f"noise {level}", None, of_team(stage, key, evaluation="clean"))
            for level, stage in stages.items()
        ]

    tables = [
        Table(
            "topsim",
            "Topographic similarity",
            make_rows("topsim"),
            digits=3,
            limits=(-1, 1),
            unit="topsim",
        ),
        Table(
            "posdis",
            "Positional disentanglement",
            make_rows("posdis"),
            digits=3,
            limits=SHARE,
            unit="posdis",
        ),
        Table(
            "accuracy",
            "Accuracy on a clean channel",
            make_rows("return_mean"),
            digits=3,
            limits=SHARE,
        ),
    ]

    topsim_gain = less(
        of_team(stages[CLAIM_NOISE_LEVEL], "topsim", evaluation="clean"),
        of_team(stages[0], "topsim", evaluation="clean"),
    )
    claim = Claim(
        "noise",
        "Some noise on the channel raises compositionality",
        {f"topsim with noise {CLAIM_NOISE_LEVEL} − with none": topsim_gain},
    )
    return Experiment(
        "Noise and compositionality",
        list(stages.values()),
        tables,
        [claim],
        source=SOURCE,
        differences=DIFFERENCES,
        seeds=15,
    )
