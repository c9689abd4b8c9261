"""`bitspeak.load`: query a saved pair's Observer and Explorer from Python."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

import numpy as np

from analysis.io.python_values import convert_to_rows
from bitspeak_core.arrays import Ints
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.layout import PathLike
from bitspeak_core.run_directory.observations import unpack_layouts
from orchestrator.evaluation.input_parsing import ObservationParser, parse_query_messages
from orchestrator.evaluation.saved_pair import SavedPair
from orchestrator.processes.services import Services
from orchestrator.progress import Progress
from orchestrator.runs.configuration import merge_overrides
from protos.control_pb2 import QueryRequest
from protos.packing import pack_flags, pack_observations

MAX_VALUES_PER_REQUEST = 2**22


class Pair:
    """One team's Observer and Explorer, with their saved weights. `load` creates one.

    Its methods work inside its `with` block, where they query the services over gRPC.
    """

    def __init__(
        self,
        saved_pair: SavedPair,
        services_context: AbstractContextManager[Services],
        team: str | None,
        observer_index: int,
        explorer_index: int,
    ) -> None:
        self._saved_pair = saved_pair
        self._services_context = services_context
        self._team_name = team
        self._member_indices = {"observer": observer_index, "explorer": explorer_index}
        for role, member_count in saved_pair.settings.population.member_counts.items():
            index = self._member_indices[role]
            if index not in range(member_count):
                raise BadInput(
                    f"the {role}'s index in places must be from 0 to {member_count - 1}, "
                    f"got {index!r}"
                )
        self._message_space = saved_pair.settings.message_space
        self._exit_stack = ExitStack()
        self._is_open = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            services = stack.enter_context(self._services_context)
            self._session = stack.enter_context(self._saved_pair.start_session(services))
            opened = self._session.opened
            teams = {team.name: team for team in opened.teams if team.is_trainable}
            if self._team_name not in teams and (self._team_name or len(teams) > 1):
                raise BadInput(
                    f"team must be {' or '.join(map(repr, teams))}, got {self._team_name!r}"
                )
            self._team = teams[self._team_name or next(iter(teams))]
            self._layout = unpack_layouts(opened.observation_layouts)[self._team.name]
            self._saved_pair.load_weights(self._session)
            self._exit_stack = stack.pop_all()
            self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        self._exit_stack.close()

    def say(self, observations: Any) -> list[str]:
        """Generate the Observer's message for each observation.

        Args:
            observations: a batch. Each is a value of the log's `observation` column, only the
                values that the Observer sees, or an observation as the environment returns it.

        Returns:
            The messages, formatted as in the log.
        """
        parser = self._create_parser("observer")
        vectors, pixels = parser.parse_rows(convert_to_rows(observations, "observations"))
        packed_messages = b"".join(
            self._session.query_pair(request).messages
            for request, _ in self._generate_requests(vectors, pixels)
        )
        messages = self._message_space.unpack_messages(packed_messages, "the messages")
        return self._message_space.format_messages(messages)

    def act(self, messages: Any, views: Any = None, masks: Any = None) -> Ints:
        """Select the Explorer's greedy action for each message.

        Args:
            messages: a batch of messages, as `say` returns them or in any other accepted format.
            views: for an Explorer that has a view, that view or the complete observation, for
                each message.
            masks: [batch, choices] the action mask, true for each valid choice.

        Returns:
            [batch] the actions, numbered as in the log.
        """
        parser = self._create_parser("explorer")
        parsed_messages = parse_query_messages(messages, self._message_space)
        batch_size = len(parsed_messages)
        if views is None and not parser.is_blind:
            raise BadInput("this Explorer has a view, so act needs views, one for each message")
        view_rows = [None] * batch_size if views is None else convert_to_rows(views, "views")
        if len(view_rows) != batch_size:
            raise BadInput(f"there are {batch_size:,} messages and {len(view_rows):,} views")
        action_mask = None
        if masks is not None:
            action_mask = np.array(convert_to_rows(masks, "masks"), bool)
            expected_shape = (batch_size, sum(self._team.branches))
            if action_mask.shape != expected_shape:
                raise BadInput(f"masks must have shape {expected_shape}, got {action_mask.shape}")

        vectors, pixels = parser.parse_rows(view_rows)
        packed_actions = []
        for request, rows in self._generate_requests(vectors, pixels):
            request.messages = self._message_space.pack_messages(parsed_messages[rows])
            if action_mask is not None:
                request.action_mask = pack_flags(action_mask[rows])
            packed_actions.append(self._session.query_pair(request).actions)
        return np.asarray(np.frombuffer(b"".join(packed_actions), "<i8") + self._action_offset)

    def choices(self, actions: Any) -> Any:
        """Decode each action into its choice in each branch of the action space.

        Args:
            actions: [batch] actions, as `act` returns them.

        Returns:
            [batch, branches] the values that the environment takes or, where the branches are the
            attributes of items, their labels in the items file.
        """
        branch_sizes = list(self._team.branches)
        flat_indices = np.array(convert_to_rows(actions, "actions"), int) - self._action_offset
        indices_by_branch = np.unravel_index(flat_indices, branch_sizes)
        item_layout = self._layout[0]
        if any(item_layout.labels) and list(item_layout.values) == branch_sizes:
            labels_by_branch = [
                np.take(item_layout.get_value_labels(branch), indices)
                for branch, indices in enumerate(indices_by_branch)
            ]
            return np.column_stack(labels_by_branch)
        return np.column_stack(indices_by_branch) + list(self._team.first_choices)

    @property
    def _action_offset(self) -> int:
        """The log's number for the action with index 0."""
        return self._team.first_choices[0] if len(self._team.first_choices) == 1 else 0

    def _create_parser(self, role: str) -> ObservationParser:
        if not self._is_open:
            raise BadInput(
                "a pair can be used only inside its block: with bitspeak.load(run) as pair"
            )
        return ObservationParser(self._layout, role, self._saved_pair.settings.worlds.picture_side)

    def _generate_requests(self, vectors: Any, pixels: Any) -> Iterator[tuple[QueryRequest, slice]]:
        """Split a batch of observations into requests, and yield each with its slice of rows."""
        values_per_row = max(
            vectors.shape[1] + pixels.shape[1],
            self._message_space.logit_count,
            sum(self._team.branches),
        )
        rows_per_request = max(MAX_VALUES_PER_REQUEST // values_per_row, 1)
        for start in range(0, len(vectors), rows_per_request):
            rows = slice(start, start + rows_per_request)
            request = QueryRequest(
                team=self._team.name,
                observations=pack_observations(vectors[rows], pixels[rows]),
                observer_index=self._member_indices["observer"],
                explorer_index=self._member_indices["explorer"],
            )
            yield request, rows


def load(
    run: PathLike,
    *,
    team: str | None = None,
    places: tuple[int, int] = (0, 0),
    checkpoint: int | None = None,
    device: str | None = None,
    allow: Sequence[str] = (),
    trust_code: bool = False,
    services: Services | None = None,
    **addresses: Any,
) -> Pair:
    """Load a run's pair, for use as `with bitspeak.load(run) as pair`. The run is not modified.

    Args:
        run: the run directory.
        team: the team to load. It is required if the run has several trained teams.
        places: in a population, the indices of the Observer and of the Explorer.
        checkpoint: the tick of an earlier checkpoint, to load in place of the latest.
        device: the torch device of the networks. The default is "cpu".
        allow: the user code that may run, each as `file.py:name` or `module:name`. It may also
            give the new location of a run's code.
        trust_code: allow any code that the run names.
        services: running services to reuse. By default, new ones are started.
        **addresses: `env_server`, `observer`, `explorer` and `tls`, as for `Services`.

    Returns:
        A context manager. `pair.say(observations)` returns messages, and
        `pair.act(messages, views)` returns actions. No fault is applied between them.
    """
    saved_pair = SavedPair(
        run,
        Progress(enabled=True),
        merge_overrides(None, device=device),
        allow,
        seed=0,
        checkpoint=checkpoint,
        fault=(),
    )
    services_context = saved_pair.acquire_services(services, trust_code, addresses)
    observer_index, explorer_index = places
    return Pair(saved_pair, services_context, team, observer_index, explorer_index)
