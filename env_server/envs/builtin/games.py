"""The one-step reconstruction and referential games, vectorized over environments.

The reward is 1 for the correct action, and 0 for any other.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.games import (
    MAX_ITEMS,
    GameSettings,
    ReconstructionSettings,
    ReferentialSettings,
)
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.items import ItemTable
from bitspeak_core.run_directory.observations import ObservationLayout
from bitspeak_core.seeding import hash_counters
from bitspeak_core.training.serialization import StateDict
from env_server.envs.actions import ActionSpec, check_action_count
from env_server.envs.base import MAX_OBSERVATION_SIZE, ObservationBatch, StepResult, Team
from env_server.envs.builtin.item_dataset import (
    DEFAULT_HELD_OUT_FRACTION,
    ItemDataset,
    generate_items,
    split_items,
)
from protos.message_space import MessageSpace

TARGET_HASH_KEY = np.uint64(1)


class GameEnv(ABC):
    """A `VectorEnv` with one agent, one step per episode, and a label for each observation."""

    declared_limit: int | None = 1
    hit_step_limit = False
    has_own_channel = False
    notes: Sequence[str] = ()

    def __init__(
        self,
        dataset: ItemDataset,
        layout: ObservationLayout,
        action_spec: ActionSpec,
        env_count: int,
    ) -> None:
        team = Team("agent", ("agent_0",), layout, action_spec, has_labels=True)
        self.env_count = env_count
        self.teams = [team]
        self._dataset = dataset
        self._action_spec = action_spec
        self._seeds = np.zeros(env_count, int)
        self._is_running = np.zeros(env_count, bool)
        self._vectors = np.zeros((env_count, team.vector_size), np.float32)
        self._labels = np.zeros(env_count, int)
        part = dataset.part
        names = part.names or [f"attribute[{column}]" for column in range(part.size)]
        self._accuracy_keys = {
            column: f"accuracy.{names[column]}"
            for column, value_count in enumerate(part.values)
            if value_count
        }

    def reset(self, env_indices: Ints, seeds: Ints) -> None:
        vectors, labels = self._sample_episodes(seeds)
        # Earlier observations refer to these arrays, and must not change.
        self._vectors = self._vectors.copy()
        self._labels = self._labels.copy()
        self._vectors[env_indices] = vectors
        self._labels[env_indices] = labels
        self._seeds[env_indices] = seeds
        self._is_running[env_indices] = True

    def get_observations(self) -> list[ObservationBatch]:
        return [ObservationBatch(self._vectors, labels=self._labels)]

    def get_alive_masks(self) -> list[Bools]:
        return [self._is_running.copy()]

    def step(self, actions: list[Ints]) -> list[StepResult]:
        was_running = self._is_running
        self._is_running = np.zeros(self.env_count, bool)
        result = StepResult(
            rewards=(was_running & (actions[0] == self._labels)).astype(float),
            terminated=was_running,
            truncated=np.zeros(self.env_count, bool),
            infos=self._iterate_accuracies(self._vectors, actions[0], was_running),
        )
        return [result]

    def state_dict(self) -> StateDict:
        return {"seeds": self._seeds}

    def load_state_dict(self, state: StateDict) -> bool:
        self.reset(np.arange(self.env_count), state["seeds"])
        return True

    def close(self) -> None:  # noqa: B027
        """Do nothing: there are no resources to release."""

    def _iterate_accuracies(
        self, vectors: Floats, actions: Ints, was_running: Bools
    ) -> Iterator[dict[str, float]]:
        """Yield each episode's accuracy by attribute. It is lazy, as only evaluation needs it."""
        targets = vectors[:, : self._dataset.part.size]
        is_correct = self._decode_actions(vectors, actions) == targets
        for row in is_correct[was_running][:, list(self._accuracy_keys)].tolist():
            yield dict(zip(self._accuracy_keys.values(), row, strict=True))

    @abstractmethod
    def _sample_episodes(self, seeds: Ints) -> tuple[Floats, Ints]:
        """Return [seeds, vector_size] observations, with the target first, and [seeds] labels."""

    @abstractmethod
    def _decode_actions(self, vectors: Floats, actions: Ints) -> Floats | Ints:
        """Return the [env_count, item_size] items that the actions predict."""


class ReconstructionEnv(GameEnv):
    """The Explorer predicts each attribute of the item that the Observer sees."""

    def __init__(self, dataset: ItemDataset, game: ReconstructionSettings, env_count: int) -> None:
        part = dataset.part
        if not (part.values and all(part.values)):
            raise BadInput(
                "reconstruction needs categorical attributes, but these items have feature "
                "vectors. Use --env referential, or if the columns are integers, set "
                "env_args.read_as=attributes"
            )
        if game.shown >= part.size:
            raise BadInput(
                f"env_args.shown must be below the number of attributes, {part.size}, "
                f"got {game.shown}"
            )
        action_spec = ActionSpec(tuple(part.values), tuple(part.first))
        check_action_count(action_spec, "reconstruction")
        explorer_ranges = [(0, game.shown)] if game.shown else []
        layout = (part._replace(shown=explorer_ranges),)
        super().__init__(dataset, layout, action_spec, env_count)

    def _sample_episodes(self, seeds: Ints) -> tuple[Floats, Ints]:
        items = self._dataset.sample_items(seeds, 1)[:, 0]
        return items, self._action_spec.ravel_choices(items.astype(int))

    def _decode_actions(self, vectors: Floats, actions: Ints) -> Ints:
        return self._action_spec.unravel_actions(actions)


class ReferentialEnv(GameEnv):
    """The Explorer selects, from several candidates, the item that the Observer sees.

    The target is drawn uniformly from the candidates, so neither their order nor their frequencies
    reveal it.
    """

    def __init__(self, dataset: ItemDataset, game: ReferentialSettings, env_count: int) -> None:
        self._candidate_count = game.candidates
        part = dataset.part
        candidates_size = part.size * game.candidates
        if candidates_size > MAX_OBSERVATION_SIZE:
            raise BadInput(
                f"env_args.candidates={game.candidates} items of {part.size:,} columns are "
                f"{candidates_size:,} values, and the maximum is {MAX_OBSERVATION_SIZE:,}"
            )
        candidate_part = part._replace(
            name="candidates",
            shape=[game.candidates, part.size],
            values=list(part.values) * game.candidates,
            first=list(part.first) * game.candidates,
            unseen=[(0, candidates_size)],
            shown=[(0, candidates_size)],
        )
        layout = (part._replace(name="target"), candidate_part)
        super().__init__(dataset, layout, ActionSpec((game.candidates,)), env_count)

    def _sample_episodes(self, seeds: Ints) -> tuple[Floats, Ints]:
        candidates = self._dataset.sample_items(seeds, self._candidate_count)
        labels = (hash_counters(TARGET_HASH_KEY, seeds) % self._candidate_count).astype(int)
        targets = candidates[np.arange(len(seeds)), labels, None]
        items = np.concatenate([targets, candidates], axis=1)
        return items.reshape(-1, self.teams[0].vector_size), labels

    def _decode_actions(self, vectors: Floats, actions: Ints) -> Floats:
        items = vectors.reshape(self.env_count, 1 + self._candidate_count, -1)
        return items[np.arange(self.env_count), 1 + actions]


class GameFactory:
    """Splits a game's items once, and creates vector environments of any size from them.

    Attributes:
        datasets: "train", and "held_out" if any item is held out.
        active_dataset: the one that `env_args.split` selects.
        held_out_dataset: the held-out items, or None if there are none or they are the active ones.
    """

    def __init__(self, game: GameSettings, items_parquet: bytes) -> None:
        """`items_parquet` holds the items of the file `env_args.items`, if that is set."""
        if not game.items:
            items = generate_items(game.attributes, game.values)
        elif items_parquet:
            items = ItemTable.from_parquet(items_parquet)
        else:
            raise BadInput(
                f"env_args.items is {game.items}, but its items were not sent with the run"
            )
        minimum_size = game.candidates if isinstance(game, ReferentialSettings) else 1
        # Showing attributes to the Explorer tests a bound that holds only over all the items.
        shows_attributes = isinstance(game, ReconstructionSettings) and game.shown > 0
        self._game = game
        self.datasets = split_items(
            items, game, minimum_size, holds_out_by_default=not shows_attributes
        )
        self.active_dataset = self.datasets[game.split]
        self.held_out_dataset = self.datasets.get("held_out") if game.split == "train" else None

    def get_notes(self, space: MessageSpace) -> Iterator[str]:
        """Yield messages for the user about the items, and the channel's capacity for them."""
        game = self._game
        item_count = len(self.active_dataset)
        if not game.items and game.values**game.attributes > MAX_ITEMS:
            yield f"The game's items are a random sample of {MAX_ITEMS:,} of all the combinations."
        is_default_split_skipped = game.held_out == "auto" and "held_out" not in self.datasets
        if isinstance(game, ReferentialSettings) and is_default_split_skipped:
            yield (
                f"No item is held out: the default fraction, {DEFAULT_HELD_OUT_FRACTION:g}, of "
                f"{item_count:,} items gives no valid split for "
                f"env_args.candidates={game.candidates}. For a held-out score, set "
                "env_args.held_out to another fraction."
            )
        must_encode_item = isinstance(game, ReconstructionSettings) and not game.shown
        if must_encode_item and space.message_count < item_count:
            yield (
                f"Messages of {space} can identify only {space.message_count:,} of the "
                f"{item_count:,} items. Identifying all takes {(item_count - 1).bit_length()} "
                "bits, and more bits are easier to learn."
            )

    def make_vector_env(self, env_count: int, held_out: bool = False) -> GameEnv:
        dataset = self.datasets["held_out"] if held_out else self.active_dataset
        if isinstance(self._game, ReferentialSettings):
            return ReferentialEnv(dataset, self._game, env_count)
        assert isinstance(self._game, ReconstructionSettings)
        return ReconstructionEnv(dataset, self._game, env_count)
