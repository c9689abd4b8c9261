"""Gymnasium environments, with no option but --env. Parts: targets, unseen, slow."""

import time

import gymnasium
import numpy as np

import bitspeak
from benchmarks.common import (
    BYTES_PER_MB,
    format_median_range,
    get_pss,
    make_output_path,
    measure_bitspeak,
    measure_tick_rate,
    print_row,
    run_parts,
)

SEEDS = range(5)
TARGET_RETURNS = {
    "LunarLander-v3": 240,
    "MountainCar-v0": -110,
    "Acrobot-v1": -80,
    "CartPole-v1": 500,
    "CliffWalking-v1": -13,
    "FrozenLake-v1": 0.7,
    "Taxi-v4": 7.5,
    "minigrid:MiniGrid-DoorKey-5x5-v0": 0.95,
    "tests/fixtures/envs.py:make_late_cue_env": 39,
    "tests/fixtures/envs.py:ImageEnv": 9.9,
}
UNSEEN_ENVS = ["Blackjack-v1", "FrozenLake8x8-v1", "minigrid:MiniGrid-LavaGapS7-v0"]
SLOW_ENV = "benchmarks/gym_envs.py:SlowCartPole"
STEP_SECONDS = 0.002


def choose_digit_count(value):
    if abs(value) < 1:
        return 3
    return 2 if abs(value) < 50 else 1


def measure_directory_mb(directory):
    return sum(path.stat().st_size for path in directory.rglob("*")) / BYTES_PER_MB


def measure_seeds(label, directory, flags_by_seed):
    """Run `bitspeak train` for each seed, print one row, and return the run directories."""
    runs = []
    commands = []
    teams = []
    for seed, flags in zip(SEEDS, flags_by_seed, strict=True):
        run = make_output_path(directory)
        command = measure_bitspeak(
            "train",
            "--json",
            "--out",
            run,
            f"--seed={seed}",
            *flags,
            interval=1,
            get_memory=get_pss,
        )
        (team,) = command.result["teams"].values()
        runs.append(run)
        commands.append(command)
        teams.append(team)
    full_sight_return = np.median([team["baselines"]["full_sight"] for team in teams])
    random_return = np.median([team["baselines"]["random"] for team in teams])
    digits = choose_digit_count(full_sight_return)
    print_row(
        label,
        format_median_range([team["return_mean"] for team in teams], digits),
        f"{full_sight_return:.{digits}f}",
        f"{random_return:.{digits}f}",
        format_median_range([command.seconds for command in commands], 0),
        f"{max(command.peak_mb for command in commands):.0f}",
        f"{max(map(measure_directory_mb, runs)):.0f}",
    )
    return runs


def measure_env(env, directory):
    return measure_seeds(f"`{env}`", directory, [[f"--env={env}"] for _ in SEEDS])


def measure_targets(directory):
    for env in TARGET_RETURNS:
        runs = measure_env(env, directory)
        if env == "LunarLander-v3":
            flags_by_seed = [["--fault=mask:4-7", f"--from={run}"] for run in runs]
            measure_seeds(f"`{env}`, fine-tuned under `mask:4-7`", directory, flags_by_seed)


def measure_unseen(directory):
    for env in UNSEEN_ENVS:
        measure_env(env, directory)


class SlowCartPole(gymnasium.Wrapper):
    """CartPole with STEP_SECONDS added to each step: of CPU time if `busy`, or else of sleep."""

    def __init__(self, busy):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._busy = busy

    def step(self, action):
        if self._busy:
            deadline = time.thread_time() + STEP_SECONDS
            while time.thread_time() < deadline:
                pass
        else:
            time.sleep(STEP_SECONDS)
        return super().step(action)


def measure_slow_envs(directory):
    with bitspeak.Services(allow=[SLOW_ENV]) as services:
        for label, busy in (("Computes", True), ("Sleeps", False)):
            settings = {"env": SLOW_ENV, "env_args.busy": busy, "ticks": 100}
            rates = [
                measure_tick_rate(services, directory, settings | {"worlds.processes": processes})
                for processes in (1, "auto")
            ]
            print_row(label, *(f"{1000 / rate:.0f}" for rate in rates))


if __name__ == "__main__":
    run_parts(
        targets=measure_targets,
        unseen=measure_unseen,
        slow=measure_slow_envs,
    )
