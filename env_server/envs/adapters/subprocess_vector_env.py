"""Stepping slow environments in several processes, with the same results as in one."""

import itertools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import ServiceLostError
from bitspeak_core.plugins.loading import CodeAllowlist
from env_server.envs.adapters.replayable import EpisodeHistory, ReplayableEnv
from env_server.envs.base import ObservationBatch, StepResult, VectorEnv


class ShardReply(NamedTuple):
    """A method's return value, and the shard's state after it, which saves a second round trip."""

    value: Any
    observations: list[ObservationBatch]
    alive_masks: list[Bools]
    hit_step_limit: bool


def call_env_method(envs: VectorEnv, method: str, arguments: Sequence[Any]) -> ShardReply:
    value = getattr(envs, method)(*arguments)
    return ShardReply(value, envs.get_observations(), envs.get_alive_masks(), envs.hit_step_limit)


class EnvWorker:
    """A handle on a process that runs `worker.py`. Only its parent can reach its pipes."""

    def __init__(
        self, settings: Settings, allowlist: CodeAllowlist, cores: Collection[int]
    ) -> None:
        """Start the process. It may run on `cores`, or on the server's if that is empty."""
        command = [sys.executable, "-P", "-u", "-m", "env_server.envs.adapters.worker"]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if cores and sys.platform == "linux":  # the server itself may be pinned to one core
            os.sched_setaffinity(self._process.pid, cores)
        self.send_request(settings, allowlist)

    def send_request(self, *request: Any) -> None:
        with suppress(OSError, ValueError):  # the process has died, which `receive_reply` reports
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def receive_reply(self) -> Any:
        """Return the next reply, or raise it if it is an exception."""
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError, ValueError, pickle.UnpicklingError:
            raise ServiceLostError("an environment worker process has died") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()


class SubprocessVectorEnv(ReplayableEnv):
    """A `VectorEnv` in shards. The first steps in this process, while workers step the others."""

    _ids = itertools.count()  # a worker may hold shards of several vector environments

    def __init__(
        self, make_envs: Callable[[int], VectorEnv], workers: Sequence[EnvWorker], env_count: int
    ) -> None:
        self.env_count = env_count
        self.hit_step_limit = False
        self._id = next(self._ids)
        self._workers = workers[: env_count - 1]
        shard_count = len(self._workers) + 1
        boundaries = np.linspace(0, env_count, shard_count + 1).astype(int).tolist()
        self._shards = [slice(start, stop) for start, stop in itertools.pairwise(boundaries)]
        for worker, shard in zip(self._workers, self._shards[1:], strict=True):
            worker.send_request(self._id, "make", shard.stop - shard.start)
        self._local_envs = make_envs(self._shards[0].stop)
        for worker in self._workers:
            worker.receive_reply()
        self.teams = self._local_envs.teams
        self.declared_limit = self._local_envs.declared_limit
        self.has_own_channel = self._local_envs.has_own_channel
        self.notes = self._local_envs.notes

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        shard_arguments = []
        for shard in self._shards:
            is_in_shard = (shard.start <= env_indices) & (env_indices < shard.stop)
            shard_arguments.append((env_indices[is_in_shard] - shard.start, seeds[is_in_shard]))
        self._call_shards("reset", shard_arguments)

    def get_observations(self) -> list[ObservationBatch]:
        return self._observations

    def get_alive_masks(self) -> list[Bools]:
        return self._alive_masks

    def step(self, actions: list[Ints]) -> list[StepResult]:
        actions_by_env = [team_actions.reshape(self.env_count, -1) for team_actions in actions]
        shard_arguments = []
        for shard in self._shards:
            shard_actions = [team_actions[shard].ravel() for team_actions in actions_by_env]
            shard_arguments.append((shard_actions,))
        results_by_shard = self._call_shards("step", shard_arguments)
        return [_concatenate_results(results) for results in zip(*results_by_shard, strict=True)]

    def get_histories(self) -> list[EpisodeHistory]:
        histories_by_shard = self._call_shards("get_histories", [()] * len(self._shards))
        return [history for histories in histories_by_shard for history in histories]

    def replay_histories(self, histories: list[EpisodeHistory]) -> None:
        self._call_shards("replay_histories", [(histories[shard],) for shard in self._shards])

    def close(self) -> None:
        self._local_envs.close()
        for worker in self._workers:
            worker.send_request(self._id, "close")

    def _call_shards(self, method: str, shard_arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Call `method` on all shards in parallel, cache their state, and return their values."""
        local_arguments, *worker_arguments = shard_arguments
        for worker, arguments in zip(self._workers, worker_arguments, strict=True):
            worker.send_request(self._id, method, *arguments)
        replies = [call_env_method(self._local_envs, method, local_arguments)]
        replies += [worker.receive_reply() for worker in self._workers]

        observations_by_team = zip(*(reply.observations for reply in replies), strict=True)
        alive_masks_by_team = zip(*(reply.alive_masks for reply in replies), strict=True)
        self._observations = list(map(ObservationBatch.concatenate, observations_by_team))
        self._alive_masks = [np.concatenate(masks) for masks in alive_masks_by_team]
        self.hit_step_limit = any(reply.hit_step_limit for reply in replies)
        return [reply.value for reply in replies]


def _concatenate_results(results: Sequence[StepResult]) -> StepResult:
    return StepResult(
        rewards=np.hstack([result.rewards for result in results]),
        terminated=np.hstack([result.terminated for result in results]),
        truncated=np.hstack([result.truncated for result in results]),
        infos=[info for result in results for info in result.infos],
    )
