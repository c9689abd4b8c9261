"""One session on the environment server, with a method for each command of control.proto."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

import pyarrow as pa

from bitspeak_core.config.env_names import BUILTIN_ENVS
from bitspeak_core.config.parsing import validate_section
from bitspeak_core.config.schema import MAX_EPISODES, Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import parse_faults
from bitspeak_core.rpc.addresses import MAX_GRPC_MESSAGE_BYTES
from bitspeak_core.rpc.server import ServerOptions, check_protocol_version
from bitspeak_core.run_directory.layout import AGENT_ROLES
from bitspeak_core.run_directory.log_schema import pack_rows
from bitspeak_core.run_directory.observations import pack_layouts
from bitspeak_core.seeding import create_rng
from env_server import queries
from env_server.algorithms import schedules
from env_server.algorithms.base import create_algorithm
from env_server.checkpoint import load_checkpoint_parts, save_checkpoint_parts
from env_server.env_setup import EnvSetup
from env_server.envs.base import Team
from env_server.envs.registry import uses_builtin_env
from env_server.evaluation import Evaluator
from env_server.pair_factory import PairFactory
from env_server.policies.pair_policies import TrainingPolicy
from env_server.policies.scripted import get_script_names
from env_server.trainer import Trainer
from protos import control_pb2 as pb
from protos.packing import split_into_chunks

HEARTBEAT_SECONDS = 0.25

# The maximum number of environments in an evaluation, and in its warmup for a `shuffle` fault.
# The faults' random draws depend on these.
BUILTIN_EVALUATION_ENVS = 1000
BUILTIN_WARMUP_ENVS = 256
ADAPTED_EVALUATION_ENVS = 128
ADAPTED_WARMUP_ENVS = 32
MAX_EVALUATION_REQUEST_BYTES = MAX_GRPC_MESSAGE_BYTES // 8

# The budgets that determine `record.episodes` and `record.baseline_episodes` when they are `auto`.
EVALUATION_STEP_BUDGET = 150_000
BASELINE_STEP_BUDGET = 25_000
GAME_EPISODES = 10_000  # an accuracy of 0.999 takes many to measure
MAX_SMALL_OBSERVATION_SIZE = 500  # with a larger one, the log of those episodes would be too large


class ServerSession:
    """Creates the environments and connects to the agents, and then executes commands.

    Args:
        request: the session's first command.
        options: the server's configuration.
        connections: closes the agents' streams and the worker processes. Another thread may
            close it, to interrupt a wait.
        resources: closes everything else.
    """

    def __init__(
        self,
        request: pb.OpenRequest,
        options: ServerOptions,
        connections: ExitStack,
        resources: ExitStack,
    ) -> None:
        settings = parse_request_settings(request)
        self._settings = settings
        self._env_setup = EnvSetup(settings, request.items, options, connections, resources)
        self._drift_warnings: list[str] = []

        random_rollout = self._env_setup.random_rollout
        addresses = {"observer": request.observer, "explorer": request.explorer}
        pair_factory = PairFactory(settings, addresses, options, connections)
        for fault in settings.faults:  # a user's fault that starts later is validated now
            pair_factory.fault_loader.create_fault(fault, settings.message_space, create_rng())
        training_policies = {}
        for team_index, team in enumerate(self._env_setup.teams):
            if team.name in settings.script:
                continue
            _check_request_size(team, settings)
            normalizer = random_rollout.create_normalizer(team_index, settings.worlds.scale)
            algorithm = create_algorithm(settings, team, normalizer, random_rollout.episode_limit)
            training_policies[team.name] = TrainingPolicy(
                settings,
                pair=pair_factory.create_pair(team, algorithm, normalizer),
                algorithm=algorithm,
                create_member=partial(pair_factory.connect_member, team, algorithm),
            )
        self._trainer = Trainer(
            settings,
            self._env_setup.training_envs,
            training_policies,
            random_rollout,
            options.allowlist,
        )

    def build_open_event(self) -> pb.Event:
        """Return the response to `open`: the teams, and the resolved values of `auto` settings."""
        env_setup = self._env_setup
        record = self._settings.record
        episodes, baseline_episodes = self._compute_default_episode_counts()
        custom_metrics = self._trainer.recorder.custom_metrics
        first_policy = next(iter(self._trainer.training_policies.values()))
        response = pb.OpenResponse(
            teams=[self._describe_team(team) for team in env_setup.teams],
            discount=first_policy.algorithm.discount,
            observation_layouts=pack_layouts({team.name: team.layout for team in env_setup.teams}),
            code_checksums=env_setup.code_checksums,
            rollout_checksum=env_setup.rollout_checksum,
            validation_errors=env_setup.validation_errors,
            notes=env_setup.notes,
            episodes=episodes if record.episodes == "auto" else record.episodes,
            baseline_episodes=(
                baseline_episodes
                if record.baseline_episodes == "auto"
                else record.baseline_episodes
            ),
            custom_metric_names=custom_metrics.names if custom_metrics else [],
        )
        game = env_setup.game_factory
        if game:
            response.held_out_item_count = len(game.held_out_dataset or ())
            response.split_checksum = game.active_dataset.checksum
            if game.active_dataset is not game.datasets["train"]:
                response.train_split_checksum = game.datasets["train"].checksum
        return pb.Event(open=response)

    def _compute_default_episode_counts(self) -> tuple[int, int]:
        """Return the values of `auto` for `record.episodes` and `record.baseline_episodes`."""
        compute_episode_count = self._env_setup.random_rollout.compute_episode_count
        episodes = compute_episode_count(EVALUATION_STEP_BUDGET, minimum=100, maximum=1000)
        if not uses_builtin_env(self._settings):
            return episodes, compute_episode_count(BASELINE_STEP_BUDGET, minimum=30, maximum=200)
        vector_size = max(team.vector_size for team in self._env_setup.teams)
        if self._settings.env in BUILTIN_ENVS and vector_size <= MAX_SMALL_OBSERVATION_SIZE:
            episodes = GAME_EPISODES
        # A vectorized environment is fast enough to run each baseline on every episode.
        return episodes, MAX_EPISODES

    def _describe_team(self, team: Team) -> pb.OpenResponse.Team:
        policy = self._trainer.training_policies.get(team.name)
        return pb.OpenResponse.Team(
            name=team.name,
            is_trainable=policy is not None,
            scripts=get_script_names(team),
            has_full_sight=policy is not None and policy.algorithm.has_critic_policy,
            action_bits=(team.action_spec.action_count - 1).bit_length(),
            branches=team.action_spec.branch_sizes,
            first_choices=team.action_spec.branch_starts,
            sender_names=team.sender_names,
            weight_counts=_count_weights(policy) if policy else {},
        )

    def train(self, request: pb.TrainRequest) -> Iterator[pb.Event]:
        """Run the training loop, and then yield the new log rows and the response.

        The loop pauses at `request.until_tick`, after `request.seconds`, or when the log is full.
        """
        trainer = self._trainer
        recorder = trainer.recorder
        start_time = time.perf_counter()
        faults = parse_faults(request.faults, self._settings.message_space.length)
        trainer.set_fault_schedule(faults)

        while trainer.tick < request.until_tick and not trainer.is_finished:
            trainer.train_tick()
            if recorder.log.is_full or time.perf_counter() - start_time >= request.seconds:
                break

        yield from _make_chunk_events("train", pack_rows(recorder.log.pop_table()))
        if recorder.probe_tables:
            probe_table = pa.concat_tables(recorder.probe_tables)
            yield from _make_chunk_events("probe", pack_rows(probe_table))
        policies = trainer.training_policies.values()
        response = pb.TrainResponse(
            tick=trainer.tick,
            updates=max(policy.algorithm.update_count for policy in policies),
            learning_rate=schedules.compute_learning_rate(self._settings, trainer.tick),
            seconds=time.perf_counter() - start_time,
            metrics=recorder.metrics,
            converged=trainer.is_finished and trainer.tick < self._settings.ticks,
        )
        recorder.probe_tables = []
        recorder.metrics = []

        if trainer.is_finished:
            for team_name, tracker in recorder.convergence.items():
                improvement = tracker.compute_late_improvement(trainer.tick)
                if improvement is not None:
                    response.late_improvements[team_name] = improvement
            if self._env_setup.is_deterministic:
                self._drift_warnings = self._env_setup.get_drift_warnings()
        yield pb.Event(train=response)

    def evaluate(self, request: pb.EvaluateRequest) -> Iterator[pb.Event]:
        """Run an evaluation, yielding its log rows and heartbeats, and then the response."""
        if not 1 <= request.episodes <= MAX_EPISODES:
            raise BadInput(
                f"an evaluation must have 1 to {MAX_EPISODES:,} episodes, got {request.episodes:,}"
            )
        self._trainer.apply_pending_updates()
        request.scripts.update({**self._settings.script, **request.scripts})

        make_envs = self._env_setup.make_envs
        if request.held_out:
            game = self._env_setup.game_factory
            if not (game and game.held_out_dataset):
                raise BadInput(f"the environment {self._settings.env} has no held-out items")
            make_envs = partial(make_envs, held_out=True)
        max_env_count, warmup_env_count = self._get_evaluation_env_counts()
        make_warmup_envs = partial(make_envs, warmup_env_count)
        shuffle_pool_size = self._settings.record.shuffle_pool

        with closing(make_envs(min(request.episodes, max_env_count))) as envs:
            evaluator = Evaluator(request, envs, self._trainer.training_policies)
            last_heartbeat_time = time.monotonic()
            for log_table in evaluator.run_episodes(make_warmup_envs, shuffle_pool_size):
                if log_table is not None:
                    yield from _make_chunk_events("eval", pack_rows(log_table))
                if time.monotonic() - last_heartbeat_time > HEARTBEAT_SECONDS:
                    yield pb.Event(heartbeat=pb.Heartbeat())
                    last_heartbeat_time = time.monotonic()
        response = evaluator.build_response()
        response.notes.extend(self._drift_warnings)
        yield pb.Event(evaluate=response)

    def _get_evaluation_env_counts(self) -> tuple[int, int]:
        """Return the maximum number of environments in an evaluation, and in its warmup."""
        bytes_per_env = max(
            team.group_size * _estimate_row_bytes(team, self._settings)
            for team in self._env_setup.teams
        )
        size_limit = max(MAX_EVALUATION_REQUEST_BYTES // bytes_per_env, 1)
        if uses_builtin_env(self._settings):
            return min(BUILTIN_EVALUATION_ENVS, size_limit), min(BUILTIN_WARMUP_ENVS, size_limit)
        return min(ADAPTED_EVALUATION_ENVS, size_limit), min(ADAPTED_WARMUP_ENVS, size_limit)

    def run_query(self, request: pb.QueryRequest) -> pb.Event:
        policy = self._trainer.training_policies.get(request.team)
        if policy is None:
            team_names = ", ".join(self._trainer.training_policies)
            raise BadInput(f"team must be a trained team ({team_names}), got '{request.team}'")
        policy.apply_pending_updates()
        return pb.Event(query=queries.run_query(policy.pair, request))

    def save_checkpoint(self) -> Iterator[pb.Event]:
        for name, data in save_checkpoint_parts(self._trainer):
            yield from _make_chunk_events(name, data)
        yield pb.Event(snapshot=pb.Snapshot())

    def load_checkpoint(self, parts: dict[str, bytes], request: pb.LoadRequest) -> pb.Event:
        return pb.Event(load=load_checkpoint_parts(self._trainer, parts, request))


def parse_request_settings(request: pb.OpenRequest) -> Settings:
    """Return the validated settings of an `open` or `inspect` command."""
    check_protocol_version(request.version)
    try:
        return validate_section(Settings, json.loads(request.settings))
    except json.JSONDecodeError:
        raise BadInput("the settings are not JSON") from None


def _count_weights(policy: TrainingPolicy) -> dict[str, int]:
    """Return the size of each network, by role. It is 0 for an agent that does not report it."""
    counts = {
        role: policy.pair.get_population(role).members[0].connection.weight_count
        for role in AGENT_ROLES
    }
    if policy.algorithm.critic:
        counts["critic"] = policy.algorithm.critic.learner.weight_count
    return counts


def _check_request_size(team: Team, settings: Settings) -> None:
    """Raise BadInput if a training request to one of the team's agents could be too large."""
    row_count = settings.worlds.count * len(team.agents) + 3 * settings.learning.batch
    request_bytes = row_count * _estimate_row_bytes(team, settings)
    if request_bytes > MAX_GRPC_MESSAGE_BYTES:
        raise BadInput(
            f"a request to an agent would take about {request_bytes / 2**20:,.0f} MiB, and the "
            f"maximum is {MAX_GRPC_MESSAGE_BYTES >> 20} MiB. Lower worlds.count or learning.batch"
        )


def _estimate_row_bytes(team: Team, settings: Settings) -> int:
    """Return the size of the largest field that one row adds to an agent's request or reply."""
    observation_bytes = 4 * team.vector_size + team.pixel_count
    message_bytes = 2 * settings.message_space.logit_count * (team.slot_count or 1)
    hidden_state_bytes = 4 * max(settings.observer.memory, settings.explorer.memory)
    target_bytes = 5 * team.action_spec.logit_count  # a probability and a mask flag for each logit
    return max(observation_bytes, message_bytes, hidden_state_bytes, target_bytes)


def _make_chunk_events(name: str, data: bytes) -> Iterator[pb.Event]:
    for chunk in split_into_chunks(data):
        yield pb.Event(named_chunk=pb.NamedChunk(name=name, chunk=chunk))
