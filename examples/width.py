"""A custom experiment: do more bits improve accuracy on held-out items?

bitspeak reproduce examples/width.py
"""

from orchestrator.reproduction.building_blocks import Claim, Experiment, Row, Stage, Table
from orchestrator.reproduction.measures import SHARE, less, of_team

GAME = {"env": "reconstruction", "env_args.attributes": 3, "env_args.values": 10}


def experiment():
    """Return the experiment. `bitspeak reproduce` looks up this function by name."""
    stages = {bits: Stage(f"{bits}-bits", GAME | {"bits": bits}) for bits in (12, 24)}
    accuracies = {bits: of_team(stage, "held_out.return_mean") for bits, stage in stages.items()}
    rows = [Row(f"{bits} bits", paper=None, measure=accuracies[bits]) for bits in stages]
    table = Table("unseen", "Held-out items", rows, digits=3, limits=SHARE, unit="accuracy")
    difference = less(accuracies[24], accuracies[12])
    claim = Claim("width", "More bits help", {"24 − 12 bits": difference})
    return Experiment("Width and generalisation", [*stages.values()], [table], [claim], seeds=5)
