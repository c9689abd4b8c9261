"""Training time until `simple` reaches a return of −7.9, against Stable-Baselines3's DQN.

The baseline observes the full state, has no channel, and steps bitspeak's vectorized environment,
which is far faster than mpe2's. Each method tries longer and longer schedules, until the median
return over its seeds reaches the target.
"""

import time
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

import bitspeak
from benchmarks.common import (
    create_temporary_directory,
    format_median_range,
    make_output_path,
    print_row,
)
from env_server.envs.builtin.scenarios import SimpleEnv

TARGET_RETURN = -7.9
SEEDS = range(10)
EPISODE_LENGTH = 25
EVALUATION_EPISODE_COUNT = 1000
TICK_COUNTS = [15, 20, 25, 30, 40, 50, 60, 70, 80, 100, 125, 150, 200, 250, 300, 400, 500]
# Each method's best hyperparameters, from a search on other seeds and episodes.
TUNED_SETTINGS = {
    "worlds.count": 128,
    "observer.noise": 0.12,
    "observer.sharpness": 3,
    "explorer.start_scale": 0.4,
    "explorer.rate_scale": 0.4,
    "critic.least_scale": 0.09,
    "learning.rate": 0.033,
    "learning.batch": 256,
    "learning.discount": 0.6,
    "learning.target_mix": 0.7,
    "learning.memory": 15_000,
    "epsilon.end": 0.35,
    "epsilon.span": 0.95,
    "record.probes": 1,
}
SB3_HYPERPARAMETERS = {
    "env_count": 110,
    "learning_rate": 0.05,
    "net_arch": [52],
    "activation_fn": torch.nn.SiLU,
    "gamma": 0.85,
    "tau": 0.8,
    "batch_size": 160,
    "buffer_size": 50_000,
    "gradient_steps": 3,
    "max_grad_norm": 2.5,
    "exploration_fraction": 1.0,
    "exploration_final_eps": 0.1,
}


class SimpleVecEnv(VecEnv):
    """`SimpleEnv` with Stable-Baselines3's interface."""

    def __init__(self, env_count, seed):
        self._envs = SimpleEnv(env_count)
        self._rng = np.random.default_rng(seed)
        super().__init__(env_count, spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(5))

    def reset(self):
        seeds = self._rng.integers(2**30, 2**31, self.num_envs)
        self._envs.reset(np.arange(self.num_envs), seeds)
        return self._envs.get_observations()[0].vectors

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        (result,) = self._envs.step([self._actions])
        rewards = result.rewards
        dones = result.truncated
        observations = self._envs.get_observations()[0].vectors
        if not dones[0]:  # all episodes end at the same step
            return observations, rewards, dones, [{}] * self.num_envs
        infos = [
            {"terminal_observation": observation, "TimeLimit.truncated": True}
            for observation in observations
        ]
        return self.reset(), rewards, dones, infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    # Abstract in VecEnv, and never called here.
    close = set_attr = env_method = env_is_wrapped = get_attr


def evaluate_sb3(model):
    """Return the greedy policy's mean return on the episodes that bitspeak is evaluated on."""
    envs = SimpleEnv(EVALUATION_EPISODE_COUNT)
    indices = np.arange(EVALUATION_EPISODE_COUNT)
    envs.reset(indices, seeds=indices)
    mean_return = 0
    for _ in range(EPISODE_LENGTH):
        actions, _ = model.predict(envs.get_observations()[0].vectors, deterministic=True)
        mean_return += envs.step([actions])[0].rewards.mean()
    return mean_return


def train_sb3(tick_count, seed, *, env_count, learning_rate, net_arch, activation_fn, **options):
    """Return the seconds of training, and the greedy return afterwards."""
    model = DQN(
        "MlpPolicy",
        SimpleVecEnv(env_count, seed),
        learning_rate=lambda progress_remaining: learning_rate * min(1, 2 * progress_remaining),
        learning_starts=0,
        train_freq=1,
        target_update_interval=env_count,
        policy_kwargs={
            "net_arch": net_arch,
            "activation_fn": activation_fn,
            "optimizer_kwargs": {"fused": True},
        },
        seed=seed,
        **options,
    )
    start = time.perf_counter()
    model.learn(tick_count * env_count, log_interval=None)
    seconds = time.perf_counter() - start
    return seconds, evaluate_sb3(model)


def train_bitspeak(services, directory, settings, tick_count, seed):
    """Return the seconds of training, and the greedy return afterwards."""
    result = bitspeak.train(
        ticks=tick_count,
        seed=seed,
        settings=settings,
        out=make_output_path(directory),
        services=services,
        report=False,
        progress=False,
    )
    return result["train_seconds"], result["teams"]["agent"]["return_mean"]


def find_shortest_schedule(train):
    """Return the first tick count that reaches the target, with each seed's return and seconds.

    Args:
        train: takes a tick count and a seed, and returns the seconds and the return.
    """
    for tick_count in TICK_COUNTS:
        seconds, returns = np.transpose([train(tick_count, seed) for seed in SEEDS])
        if np.median(returns) >= TARGET_RETURN:
            return tick_count, returns, seconds
    raise SystemExit(
        f"the median return after {tick_count} ticks is {np.median(returns):.2f}, "
        f"expected at least {TARGET_RETURN}"
    )


def main():
    torch.set_num_threads(1)
    with create_temporary_directory() as directory, bitspeak.Services() as services:
        methods = {
            "Stable-Baselines3, tuned": partial(train_sb3, **SB3_HYPERPARAMETERS),
            "bitspeak, default preset": partial(train_bitspeak, services, directory, {}),
            "bitspeak, tuned": partial(train_bitspeak, services, directory, TUNED_SETTINGS),
        }
        median_seconds = []
        for label, train in methods.items():
            tick_count, returns, seconds = find_shortest_schedule(train)
            median_seconds.append(np.median(seconds))
            speedup = median_seconds[0] / median_seconds[-1]
            print_row(
                label,
                tick_count,
                format_median_range(returns),
                format_median_range(seconds, 3),
                f"{speedup:.1f}",
            )


if __name__ == "__main__":
    main()
