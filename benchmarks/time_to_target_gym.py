"""Training time to a target return, against Stable-Baselines3 with no channel.

The baselines receive the full observation, and use the hyperparameters of RL Baselines3 Zoo 2.9
(Raffin 2020, MIT licence). All methods are evaluated greedily at the same training times and on the
same episodes, and the evaluations are not timed.
"""

import time
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import bitspeak
from benchmarks.common import print_row
from benchmarks.gym_envs import TARGET_RETURNS
from orchestrator.evaluation.baselines import BaselineEvaluator
from orchestrator.processes.session import open_session
from orchestrator.runs.configuration import build_settings
from protos.control_pb2 import TrainRequest

SEEDS = range(3)
TIMEOUT_FACTOR = 2.5  # a baseline's timeout, as a multiple of bitspeak's median time
EVALUATION_EPISODE_COUNT = 100
SCREENING_EPISODE_COUNT = 10
SCREENING_MARGIN = 0.4  # an evaluation ends early if it is this fraction below the target


class Sb3Baseline(NamedTuple):
    algorithm: type
    step_count: float
    hyperparameters: dict  # those that differ from the algorithm's defaults
    env_count: int = 1
    normalize: bool = False


COMMON_DQN = {
    "batch_size": 128,
    "policy_kwargs": {"net_arch": [256, 256]},
    "learning_rate": 6.3e-4,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
CAR_DQN = COMMON_DQN | {
    "learning_rate": 4e-3,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "target_update_interval": 600,
    "train_freq": 16,
    "gradient_steps": 8,
    "gamma": 0.98,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.07,
}
CAR_PPO = {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}
ACROBOT_PPO = {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}
LANDER_PPO = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
LANDER_A2C = {
    "gamma": 0.995,
    "learning_rate": lambda progress_remaining: 0.00083 * progress_remaining,
    "ent_coef": 1e-5,
}
BASELINES = {
    "LunarLander-v3": [
        Sb3Baseline(PPO, 1e6, LANDER_PPO, env_count=16),
        Sb3Baseline(DQN, 1e5, COMMON_DQN),
        Sb3Baseline(A2C, 2e5, LANDER_A2C, env_count=8),
    ],
    "MountainCar-v0": [
        Sb3Baseline(PPO, 1e6, CAR_PPO, env_count=16, normalize=True),
        Sb3Baseline(DQN, 1.2e5, CAR_DQN),
        Sb3Baseline(A2C, 1e6, {}, env_count=16, normalize=True),
    ],
    "Acrobot-v1": [
        Sb3Baseline(PPO, 1e6, ACROBOT_PPO, env_count=16, normalize=True),
        Sb3Baseline(DQN, 1e5, COMMON_DQN),
        Sb3Baseline(A2C, 5e5, {}, env_count=16, normalize=True),
    ],
}


def get_evaluation_interval(train_seconds):
    """Return the seconds of training until the next evaluation."""
    return max(2, train_seconds / 10)


def has_reached_target(env, evaluate):
    """Return whether `evaluate(episode_count)`, a mean return, reaches the target of `env`."""
    target = TARGET_RETURNS[env]
    is_near_target = evaluate(SCREENING_EPISODE_COUNT) >= target - SCREENING_MARGIN * abs(target)
    return is_near_target and evaluate(EVALUATION_EPISODE_COUNT) >= target


def evaluate_bitspeak(session, episode_count):
    return BaselineEvaluator(session, episode_count).run_episodes()["agent"].mean_return


def time_bitspeak(services, env, seed):
    """Return the seconds of training until the target, or infinity if it is not reached."""
    start = time.perf_counter()
    settings = build_settings({"env": env, "seed": seed})
    with open_session(services, settings) as session:
        seconds = time.perf_counter() - start
        while True:
            start = time.perf_counter()
            request = TrainRequest(
                until_tick=settings.ticks, seconds=get_evaluation_interval(seconds)
            )
            response, _ = session.train(request, while_waiting=lambda: None)
            seconds += time.perf_counter() - start
            if has_reached_target(env, partial(evaluate_bitspeak, session)):
                return seconds
            if response.converged or response.tick == settings.ticks:
                return np.inf


def evaluate_sb3(model, env_id, episode_count):
    """Return the greedy policy's mean return on episode seeds 0 to `episode_count` - 1."""
    envs = [gymnasium.make(env_id) for _ in range(episode_count)]
    observations = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}
    normalizer = model.get_vec_normalize_env()
    total_reward = 0
    while observations:
        batch = np.array(list(observations.values()))
        if normalizer:
            batch = normalizer.normalize_obs(batch)
        actions, _ = model.predict(batch, deterministic=True)
        for env, action in zip(list(observations), actions, strict=True):
            observations[env], reward, terminated, truncated, _ = env.step(action)
            total_reward += reward
            if terminated or truncated:
                del observations[env]
    return total_reward / episode_count


class StopAtTargetCallback(BaseCallback):
    """Evaluates periodically, and stops training at the target return or at the timeout."""

    def __init__(self, env, timeout):
        super().__init__()
        self.seconds_to_target = np.inf
        self._env = env
        self._timeout = timeout
        self._start = time.perf_counter()
        self._next_evaluation_seconds = get_evaluation_interval(0)

    def _on_step(self):
        seconds = time.perf_counter() - self._start
        if seconds < min(self._next_evaluation_seconds, self._timeout):
            return True
        if has_reached_target(self._env, partial(evaluate_sb3, self.model, self._env)):
            self.seconds_to_target = seconds
        self._start = time.perf_counter() - seconds  # excludes the evaluation from the time
        self._next_evaluation_seconds = seconds + get_evaluation_interval(seconds)
        return seconds < min(self.seconds_to_target, self._timeout)

    def _on_training_end(self):
        if self.seconds_to_target == np.inf:
            self._next_evaluation_seconds = 0
            self._on_step()


def time_sb3(env, timeout, baseline, seed):
    """Return the seconds of training until the target, or infinity if it is not reached."""
    callback = StopAtTargetCallback(env, timeout)
    envs = make_vec_env(env, baseline.env_count)
    if baseline.normalize:
        envs = VecNormalize(envs)
    training_seed = 1000 * (seed + 1)  # outside the seeds of the evaluation episodes
    model = baseline.algorithm("MlpPolicy", envs, seed=training_seed, **baseline.hyperparameters)
    model.learn(baseline.step_count, callback, log_interval=None)
    return callback.seconds_to_target


def time_seeds(time_seed):
    """Return the median of `time_seed(seed)`, and a table cell that lists each seed's seconds."""
    median_index = len(SEEDS) // 2
    durations = []
    for seed in SEEDS:
        durations.append(time_seed(seed))
        if durations.count(np.inf) > median_index:
            break  # the remaining seeds cannot change the median
    cell = ", ".join(f"{seconds:.0f}" for seconds in durations).replace("inf", "timeout")
    return sorted(durations)[median_index], cell


def main():
    torch.set_num_threads(1)  # more threads are slower on networks this small
    for env, baselines in BASELINES.items():
        with bitspeak.Services() as services:
            services.wait_for_addresses(60)
            bitspeak_median, bitspeak_cell = time_seeds(partial(time_bitspeak, services, env))
        timeout = TIMEOUT_FACTOR * bitspeak_median
        results = [time_seeds(partial(time_sb3, env, timeout, baseline)) for baseline in baselines]
        best_median = min(median for median, _ in results)
        if best_median < np.inf:
            speedup = f"{best_median / bitspeak_median:.1f}"
        else:
            speedup = f"over {TIMEOUT_FACTOR}"
        print_row(f"`{env}`", bitspeak_cell, *(cell for _, cell in results), speedup)


if __name__ == "__main__":
    main()
