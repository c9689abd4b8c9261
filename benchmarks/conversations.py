"""Teammate messages, recurrent agents and populations. Parts: scores, riddle, controls, sizes."""

from benchmarks.common import format_median_range, make_output_path, print_row, run_parts, run_sweep
from benchmarks.games import SEEDS, measure_train_command

SPELLING = {"env": "examples/spelling.py:Spelling", "bits": 1}
RIDDLE = {"env": "switch_riddle", "bits": 1}
SPREAD = {"env": "simple_spread", "hears": "teammates"}
LOCAL_VIEW = {"observer.sees": "0-9", "explorer.sees": "0-9"}  # the agent and three landmarks
MEMORY = {"explorer.memory": 32}
GAMES = {
    "Spelling, with memory": SPELLING | MEMORY,
    "Spelling, without memory": SPELLING,
    "The worst pairing of 4 Observers and 4 Explorers, on 3 × 8 with 12 bits": {
        "env": "reconstruction",
        "env_args.attributes": 3,
        "bits": 12,
        "population.observers": 4,
        "population.explorers": 4,
    },
    "`simple_reference`, 2 bits": {"env": "simple_reference", "bits": 2},
}


def get_worst_return(result):
    """Return the mean return of a run's only team, or of its worst pairing in a population."""
    (team,) = result["teams"].values()
    return team.get("cross_play", {}).get("worst", team["return_mean"])


def measure_scores(directory):
    for label, settings in GAMES.items():
        commands = [measure_train_command(directory, settings, seed) for seed in SEEDS]
        print_row(
            label,
            format_median_range([get_worst_return(command.result) for command in commands], 3),
            format_median_range([command.seconds for command in commands], 0),
        )


def sweep_seeds(directory, settings):
    """Return each seed's mean return, and its seconds of training on one core."""
    runs = run_sweep(make_output_path(directory), settings=settings, seeds=len(SEEDS), workers=2)
    return runs.return_mean.to_numpy(), runs.train_seconds.to_numpy()


def measure_riddle(directory):
    for prisoner_count in (3, 4):
        returns, seconds = sweep_seeds(directory, RIDDLE | {"env_args.prisoners": prisoner_count})
        print_row(prisoner_count, format_median_range(returns, 3), format_median_range(seconds, 0))


def measure_controls(directory):
    """Compare each experiment with its control, paired by seed."""
    cases = {
        f"Memory under `{fault}`": ({"fault": fault} | MEMORY, {"fault": fault})
        for fault in ("delay:2", "drop:0.5")
    }
    local_spread = SPREAD | LOCAL_VIEW
    cases["Messages in `simple_spread`"] = (local_spread, local_spread | {"fault": "mask:0-7"})
    for label, (settings, control_settings) in cases.items():
        returns, seconds = sweep_seeds(directory, settings)
        control_returns, _ = sweep_seeds(directory, control_settings)
        print_row(
            label,
            format_median_range(returns),
            format_median_range(control_returns),
            format_median_range(returns - control_returns),
            format_median_range(seconds, 0),
        )


def measure_sizes(directory):
    settings = SPREAD | MEMORY | {"ticks": 300, "record.episodes": 4, "record.probes": 1}
    for agent_count, episode_length in ((3, 25), (30, 25), (3, 250)):
        env_settings = {"env_args.N": agent_count, "env_args.max_cycles": episode_length}
        command = measure_train_command(directory, settings | env_settings)
        tick_milliseconds = 1000 * command.result["train_seconds"] / command.result["tick"]
        print_row(
            agent_count,
            episode_length,
            agent_count * (agent_count - 1),
            f"{tick_milliseconds:.1f}",
            f"{command.peak_mb:,.0f}",
        )


if __name__ == "__main__":
    run_parts(
        scores=measure_scores, riddle=measure_riddle, controls=measure_controls, sizes=measure_sizes
    )
