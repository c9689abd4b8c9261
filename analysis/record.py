"""The input of all analysis: one team's logged rows, independent of the file format."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from analysis.messages import Messages
from bitspeak_core.arrays import Bools, Floats, Ints

UNKNOWN_ACTION = -1  # the action code of a row that has no action


@dataclass(frozen=True)
class TeamRecord:
    """One team's log, as arrays with one entry per sent message. Only `sent` is required."""

    sent: Messages
    received: Messages | None = None
    actions: Ints | None = None  # indices into `action_labels`
    sender_actions: Ints | None = None  # set where `actions` are those of a receiving teammate
    weights: Floats | None = None
    episodes: Ints | None = None
    agents: Ints | None = None
    steps: Ints | None = None
    ticks: Ints | None = None
    rewards: Floats | None = None
    explored: Bools | None = None  # true where ε-greedy chose a random action
    observations: Floats | None = None  # [rows, features]
    action_labels: list[str] = field(default_factory=list)  # as written in the log
    action_words: dict[str, str] = field(default_factory=dict)  # each label's meaning, if known
    # The log's label for each value of `episodes` and `agents`. Empty if it is the value itself.
    episode_labels: list[str] = field(default_factory=list)
    agent_labels: list[str] = field(default_factory=list)
    feature_names: list[str] = field(default_factory=list)
    # For the index of each categorical feature, such as a colour, the labels of its codes from 0.
    attributes: dict[int, list[str]] = field(default_factory=dict)
    has_image: bool = False  # whether the features include the pixels of a run's image

    def __len__(self) -> int:
        return len(self.sent.codes)

    @cached_property
    def action_names(self) -> list[str]:
        """Each action's label followed by its meaning, if known, as in "1 left"."""
        return [
            f"{label} {self.action_words.get(label, '')}".strip() for label in self.action_labels
        ]

    def get_episode_label(self, episode: int) -> str:
        """Return the log's number or name for a value of `episodes`."""
        return self.episode_labels[episode] if self.episode_labels else str(episode)

    def get_agent_label(self, agent: int) -> str:
        """Return the log's number or name for a value of `agents`."""
        return self.agent_labels[agent] if self.agent_labels else str(agent)

    def select_rows(self, rows: Any) -> TeamRecord:
        """Return the rows that a boolean mask or an index array selects."""
        if rows.dtype == bool and rows.all():
            return self
        selected: dict[str, Any] = {}
        for record_field in fields(self):
            value = getattr(self, record_field.name)
            if isinstance(value, Messages):
                selected[record_field.name] = value.select_rows(rows)
            elif isinstance(value, np.ndarray):
                selected[record_field.name] = value[rows]
        return replace(self, **selected)

    def sort_canonically(self) -> TeamRecord:
        """Return the rows in an order that depends only on their content.

        The same data then meets the same random draws, however its file was ordered. A record
        with episodes is returned unchanged.
        """
        if self.episodes is not None:
            return self
        received_codes = None if self.received is None else self.received.codes
        columns: list[Any] = [self.sent.codes, received_codes, self.actions]
        if self.observations is not None:
            columns.extend(self.observations.T)
        # The sort key is a fixed random projection of each row.
        rng = np.random.default_rng(0)
        sort_key = np.zeros(len(self))
        for column in columns:
            if column is not None:
                sort_key += column * np.float64(rng.random())
        return self.select_rows(sort_key.argsort())

    def select_greedy_rows(self) -> TeamRecord:
        """Return the rows without ε-greedy's random actions, which say nothing about meaning."""
        return self if self.explored is None else self.select_rows(~self.explored)
