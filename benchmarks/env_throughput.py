"""Steps per second of 64 vectorized environments, against JaxMARL and VMAS.

Each is stepped from Python with precomputed actions, returns its observations and rewards, and is
reset every 25 steps. Each `create_*_runner` returns a function that runs one batch of episodes.
"""

import time
from itertools import count

import jax
import jaxmarl
import numpy as np
import torch
import vmas

from benchmarks.common import format_median_range, print_row
from env_server.envs.registry import BUILTIN_ENVS

SCENARIOS = ("simple", "simple_tag", "simple_spread")
ENV_COUNT = 64
EPISODE_LENGTH = 25
ACTION_COUNT = 5
TRIAL_COUNT = 7
TRIAL_SECONDS = 0.3
RNG = np.random.default_rng(0)


def create_bitspeak_runner(name):
    envs = BUILTIN_ENVS[name](ENV_COUNT)
    indices = np.arange(ENV_COUNT)
    seed_offsets = count(step=ENV_COUNT)
    actions_by_step = [
        [RNG.integers(ACTION_COUNT, size=ENV_COUNT * len(team.agents)) for team in envs.teams]
        for _ in range(EPISODE_LENGTH)
    ]

    def run_episodes():
        envs.reset(indices, next(seed_offsets) + indices)
        envs.get_observations()
        for actions in actions_by_step:
            envs.step(actions)
            envs.get_observations()

    return run_episodes


def create_jaxmarl_runner(name):
    env = jaxmarl.make(f"MPE_{name}_v3")
    reset = jax.jit(jax.vmap(env.reset))
    # `env.step` would also sample a new episode at every step, which is slower.
    step = jax.jit(jax.vmap(env.step_env))
    keys = jax.random.split(jax.random.PRNGKey(0), ENV_COUNT)
    actions_by_step = [
        {
            agent: jax.numpy.asarray(RNG.integers(ACTION_COUNT, size=ENV_COUNT))
            for agent in env.agents
        }
        for _ in range(EPISODE_LENGTH)
    ]

    def run_episodes():
        _, state = reset(keys)
        for actions in actions_by_step:
            observations, state, *_ = step(keys, state, actions)
            jax.block_until_ready(observations)

    return run_episodes


def create_vmas_runner(name):
    env = vmas.make_env(name, ENV_COUNT, continuous_actions=False, seed=0)
    actions_by_step = [
        [torch.randint(ACTION_COUNT, (ENV_COUNT, 1)) for _ in env.agents]
        for _ in range(EPISODE_LENGTH)
    ]

    def run_episodes():
        env.reset()
        for actions in actions_by_step:
            env.step(actions)

    return run_episodes


def measure_step_rate(run_episodes):
    run_episodes()  # warm-up
    batch_count = 0
    start = time.perf_counter()
    while (seconds := time.perf_counter() - start) < TRIAL_SECONDS:
        run_episodes()
        batch_count += 1
    return batch_count * EPISODE_LENGTH * ENV_COUNT / seconds


def main():
    torch.set_num_threads(1)
    for name in SCENARIOS:
        runners = [
            create_bitspeak_runner(name),
            create_jaxmarl_runner(name),
            create_vmas_runner(name),
        ]
        rates = np.array([list(map(measure_step_rate, runners)) for _ in range(TRIAL_COUNT)])
        medians = [f"{median:,.0f}" for median in np.median(rates, axis=0)]
        speedups = rates[:, 0] / rates[:, 1:].max(axis=1)
        print_row(f"`{name}`", *medians, format_median_range(speedups, 1))


if __name__ == "__main__":
    main()
