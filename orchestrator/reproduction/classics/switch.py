"""In the switch riddle, do gradients through the channel outperform a scalar reward?"""

from orchestrator.reproduction.building_blocks import Claim, Experiment, Row, Stage, Table
from orchestrator.reproduction.measures import less, returned

SOURCE = """Foerster, Assael, de Freitas and Whiteson (2016), Learning to communicate with deep
multi-agent reinforcement learning, NeurIPS."""
DIFFERENCES = """They compare DIAL, whose messages are continuous in training, with RIAL, which
learns them by Q-learning. Our bit is always discrete, and in both arms the Explorer is distilled
from a critic. In place of RIAL, the Observer uses REINFORCE with one scalar for each message: the
loss that followed it, which is more informative than a reward."""

RIDDLE_SETTINGS = {
    "env": "switch_riddle",
    "env_args.prisoners": 3,
    "bits": 1,
    "preset": "switch-riddle",
}
# The probability that all three prisoners visit the room within the six days.
OPTIMAL_RETURN = 1 - (3 * 2**6 - 3) / 3**6


def experiment() -> Experiment:
    gradient_stage = Stage("gradients", RIDDLE_SETTINGS)
    reinforce_stage = Stage("reinforce", RIDDLE_SETTINGS | {"observer.estimator": "reinforce"})
    masked_stage = Stage("silent", RIDDLE_SETTINGS | {"fault": "mask:0"})
    stages = {
        "gradients": gradient_stage,
        "REINFORCE": reinforce_stage,
        "the bit masked": masked_stage,
    }

    table = Table(
        "return",
        "Return of 3 prisoners",
        [Row(label, None, returned(stage)) for label, stage in stages.items()],
        digits=3,
        limits=(-1, 1),
        unit="mean return",
        known={
            "the best possible": OPTIMAL_RETURN,
            "always announcing on the last day": 2 * OPTIMAL_RETURN - 1,
        },
    )

    gradient_return = returned(gradient_stage)
    claims = [
        Claim(
            "switch",
            "Gradients through the channel beat reward alone",
            {"gradients − REINFORCE": less(gradient_return, returned(reinforce_stage))},
        ),
        Claim(
            "switch-talk",
            "They beat having no channel",
            {"gradients − the bit masked": less(gradient_return, returned(masked_stage))},
        ),
    ]
    return Experiment(
        "The switch riddle",
        list(stages.values()),
        [table],
        claims,
        source=SOURCE,
        differences=DIFFERENCES,
        seeds=5,
    )
