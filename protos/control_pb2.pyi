from protos import agents_pb2 as _agents_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Command(_message.Message):
    __slots__ = ("open", "named_chunk", "load", "train", "evaluate", "snapshot", "query", "inspect")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    NAMED_CHUNK_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    open: OpenRequest
    named_chunk: NamedChunk
    load: LoadRequest
    train: TrainRequest
    evaluate: EvaluateRequest
    snapshot: Snapshot
    query: QueryRequest
    inspect: OpenRequest
    def __init__(self, open: _Optional[_Union[OpenRequest, _Mapping]] = ..., named_chunk: _Optional[_Union[NamedChunk, _Mapping]] = ..., load: _Optional[_Union[LoadRequest, _Mapping]] = ..., train: _Optional[_Union[TrainRequest, _Mapping]] = ..., evaluate: _Optional[_Union[EvaluateRequest, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., query: _Optional[_Union[QueryRequest, _Mapping]] = ..., inspect: _Optional[_Union[OpenRequest, _Mapping]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("open", "named_chunk", "load", "train", "evaluate", "snapshot", "heartbeat", "query", "inspect")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    NAMED_CHUNK_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    open: OpenResponse
    named_chunk: NamedChunk
    load: LoadResponse
    train: TrainResponse
    evaluate: EvaluateResponse
    snapshot: Snapshot
    heartbeat: Heartbeat
    query: QueryResponse
    inspect: InspectResponse
    def __init__(self, open: _Optional[_Union[OpenResponse, _Mapping]] = ..., named_chunk: _Optional[_Union[NamedChunk, _Mapping]] = ..., load: _Optional[_Union[LoadResponse, _Mapping]] = ..., train: _Optional[_Union[TrainResponse, _Mapping]] = ..., evaluate: _Optional[_Union[EvaluateResponse, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., query: _Optional[_Union[QueryResponse, _Mapping]] = ..., inspect: _Optional[_Union[InspectResponse, _Mapping]] = ...) -> None: ...

class NamedChunk(_message.Message):
    __slots__ = ("name", "chunk")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    name: str
    chunk: _agents_pb2.Chunk
    def __init__(self, name: _Optional[str] = ..., chunk: _Optional[_Union[_agents_pb2.Chunk, _Mapping]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("version", "settings", "observer", "explorer", "items")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    version: int
    settings: str
    observer: str
    explorer: str
    items: bytes
    def __init__(self, version: _Optional[int] = ..., settings: _Optional[str] = ..., observer: _Optional[str] = ..., explorer: _Optional[str] = ..., items: _Optional[bytes] = ...) -> None: ...

class InspectResponse(_message.Message):
    __slots__ = ("env_spec",)
    ENV_SPEC_FIELD_NUMBER: _ClassVar[int]
    env_spec: str
    def __init__(self, env_spec: _Optional[str] = ...) -> None: ...

class OpenResponse(_message.Message):
    __slots__ = ("teams", "discount", "observation_layouts", "code_checksums", "validation_errors", "notes", "episodes", "baseline_episodes", "held_out_item_count", "split_checksum", "train_split_checksum", "rollout_checksum", "custom_metric_names")
    class Team(_message.Message):
        __slots__ = ("name", "is_trainable", "scripts", "has_full_sight", "action_bits", "branches", "first_choices", "sender_names", "weight_counts")
        class WeightCountsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        IS_TRAINABLE_FIELD_NUMBER: _ClassVar[int]
        SCRIPTS_FIELD_NUMBER: _ClassVar[int]
        HAS_FULL_SIGHT_FIELD_NUMBER: _ClassVar[int]
        ACTION_BITS_FIELD_NUMBER: _ClassVar[int]
        BRANCHES_FIELD_NUMBER: _ClassVar[int]
        FIRST_CHOICES_FIELD_NUMBER: _ClassVar[int]
        SENDER_NAMES_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_COUNTS_FIELD_NUMBER: _ClassVar[int]
        name: str
        is_trainable: bool
        scripts: _containers.RepeatedScalarFieldContainer[str]
        has_full_sight: bool
        action_bits: int
        branches: _containers.RepeatedScalarFieldContainer[int]
        first_choices: _containers.RepeatedScalarFieldContainer[int]
        sender_names: _containers.RepeatedScalarFieldContainer[str]
        weight_counts: _containers.ScalarMap[str, int]
        def __init__(self, name: _Optional[str] = ..., is_trainable: _Optional[bool] = ..., scripts: _Optional[_Iterable[str]] = ..., has_full_sight: _Optional[bool] = ..., action_bits: _Optional[int] = ..., branches: _Optional[_Iterable[int]] = ..., first_choices: _Optional[_Iterable[int]] = ..., sender_names: _Optional[_Iterable[str]] = ..., weight_counts: _Optional[_Mapping[str, int]] = ...) -> None: ...
    class CodeChecksumsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TEAMS_FIELD_NUMBER: _ClassVar[int]
    DISCOUNT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_LAYOUTS_FIELD_NUMBER: _ClassVar[int]
    CODE_CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_ERRORS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    BASELINE_EPISODES_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_ITEM_COUNT_FIELD_NUMBER: _ClassVar[int]
    SPLIT_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    TRAIN_SPLIT_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_METRIC_NAMES_FIELD_NUMBER: _ClassVar[int]
    teams: _containers.RepeatedCompositeFieldContainer[OpenResponse.Team]
    discount: float
    observation_layouts: str
    code_checksums: _containers.ScalarMap[str, str]
    validation_errors: _containers.RepeatedScalarFieldContainer[str]
    notes: _containers.RepeatedScalarFieldContainer[str]
    episodes: int
    baseline_episodes: int
    held_out_item_count: int
    split_checksum: str
    train_split_checksum: str
    rollout_checksum: str
    custom_metric_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, teams: _Optional[_Iterable[_Union[OpenResponse.Team, _Mapping]]] = ..., discount: _Optional[float] = ..., observation_layouts: _Optional[str] = ..., code_checksums: _Optional[_Mapping[str, str]] = ..., validation_errors: _Optional[_Iterable[str]] = ..., notes: _Optional[_Iterable[str]] = ..., episodes: _Optional[int] = ..., baseline_episodes: _Optional[int] = ..., held_out_item_count: _Optional[int] = ..., split_checksum: _Optional[str] = ..., train_split_checksum: _Optional[str] = ..., rollout_checksum: _Optional[str] = ..., custom_metric_names: _Optional[_Iterable[str]] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ("weights_only", "is_new_task")
    WEIGHTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    IS_NEW_TASK_FIELD_NUMBER: _ClassVar[int]
    weights_only: bool
    is_new_task: bool
    def __init__(self, weights_only: _Optional[bool] = ..., is_new_task: _Optional[bool] = ...) -> None: ...

class LoadResponse(_message.Message):
    __slots__ = ("parts", "notes")
    class PartsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _agents_pb2.Restored
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_agents_pb2.Restored, _Mapping]] = ...) -> None: ...
    PARTS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.MessageMap[str, _agents_pb2.Restored]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, parts: _Optional[_Mapping[str, _agents_pb2.Restored]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class TrainRequest(_message.Message):
    __slots__ = ("until_tick", "seconds", "faults")
    UNTIL_TICK_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    until_tick: int
    seconds: float
    faults: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, until_tick: _Optional[int] = ..., seconds: _Optional[float] = ..., faults: _Optional[_Iterable[str]] = ...) -> None: ...

class TrainResponse(_message.Message):
    __slots__ = ("tick", "updates", "learning_rate", "seconds", "metrics", "converged", "late_improvements")
    class LateImprovementsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TICK_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    LATE_IMPROVEMENTS_FIELD_NUMBER: _ClassVar[int]
    tick: int
    updates: int
    learning_rate: float
    seconds: float
    metrics: _containers.RepeatedCompositeFieldContainer[Metrics]
    converged: bool
    late_improvements: _containers.ScalarMap[str, float]
    def __init__(self, tick: _Optional[int] = ..., updates: _Optional[int] = ..., learning_rate: _Optional[float] = ..., seconds: _Optional[float] = ..., metrics: _Optional[_Iterable[_Union[Metrics, _Mapping]]] = ..., converged: _Optional[bool] = ..., late_improvements: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("tick", "team", "return_mean", "episodes", "vocabulary", "td_error", "epsilon", "learning_rate", "env_steps", "updates", "faults", "greedy_return_mean", "greedy_episodes", "explorer_loss", "observer_custom_loss", "explorer_custom_loss", "observer_learning_rate", "explorer_learning_rate", "custom")
    class CustomEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TICK_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    RETURN_MEAN_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    TD_ERROR_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    GREEDY_RETURN_MEAN_FIELD_NUMBER: _ClassVar[int]
    GREEDY_EPISODES_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_LOSS_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_CUSTOM_LOSS_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_CUSTOM_LOSS_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_FIELD_NUMBER: _ClassVar[int]
    tick: int
    team: str
    return_mean: float
    episodes: int
    vocabulary: int
    td_error: float
    epsilon: float
    learning_rate: float
    env_steps: int
    updates: int
    faults: str
    greedy_return_mean: float
    greedy_episodes: int
    explorer_loss: float
    observer_custom_loss: float
    explorer_custom_loss: float
    observer_learning_rate: float
    explorer_learning_rate: float
    custom: _containers.ScalarMap[str, float]
    def __init__(self, tick: _Optional[int] = ..., team: _Optional[str] = ..., return_mean: _Optional[float] = ..., episodes: _Optional[int] = ..., vocabulary: _Optional[int] = ..., td_error: _Optional[float] = ..., epsilon: _Optional[float] = ..., learning_rate: _Optional[float] = ..., env_steps: _Optional[int] = ..., updates: _Optional[int] = ..., faults: _Optional[str] = ..., greedy_return_mean: _Optional[float] = ..., greedy_episodes: _Optional[int] = ..., explorer_loss: _Optional[float] = ..., observer_custom_loss: _Optional[float] = ..., explorer_custom_loss: _Optional[float] = ..., observer_learning_rate: _Optional[float] = ..., explorer_learning_rate: _Optional[float] = ..., custom: _Optional[_Mapping[str, float]] = ...) -> None: ...

class EvaluateRequest(_message.Message):
    __slots__ = ("episodes", "seed", "faults", "scripts", "team_faults", "log", "tick", "held_out", "observer_index", "explorer_index", "intervene")
    class ScriptsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class TeamFaultsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    SCRIPTS_FIELD_NUMBER: _ClassVar[int]
    TEAM_FAULTS_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_INDEX_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_INDEX_FIELD_NUMBER: _ClassVar[int]
    INTERVENE_FIELD_NUMBER: _ClassVar[int]
    episodes: int
    seed: int
    faults: _containers.RepeatedScalarFieldContainer[str]
    scripts: _containers.ScalarMap[str, str]
    team_faults: _containers.ScalarMap[str, str]
    log: bool
    tick: int
    held_out: bool
    observer_index: int
    explorer_index: int
    intervene: bool
    def __init__(self, episodes: _Optional[int] = ..., seed: _Optional[int] = ..., faults: _Optional[_Iterable[str]] = ..., scripts: _Optional[_Mapping[str, str]] = ..., team_faults: _Optional[_Mapping[str, str]] = ..., log: _Optional[bool] = ..., tick: _Optional[int] = ..., held_out: _Optional[bool] = ..., observer_index: _Optional[int] = ..., explorer_index: _Optional[int] = ..., intervene: _Optional[bool] = ...) -> None: ...

class EvaluateResponse(_message.Message):
    __slots__ = ("teams", "notes")
    class Team(_message.Message):
        __slots__ = ("name", "returns", "vocabulary", "info", "length", "listening", "item_indices")
        class InfoEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        RETURNS_FIELD_NUMBER: _ClassVar[int]
        VOCABULARY_FIELD_NUMBER: _ClassVar[int]
        INFO_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        LISTENING_FIELD_NUMBER: _ClassVar[int]
        ITEM_INDICES_FIELD_NUMBER: _ClassVar[int]
        name: str
        returns: bytes
        vocabulary: int
        info: _containers.ScalarMap[str, float]
        length: float
        listening: bytes
        item_indices: bytes
        def __init__(self, name: _Optional[str] = ..., returns: _Optional[bytes] = ..., vocabulary: _Optional[int] = ..., info: _Optional[_Mapping[str, float]] = ..., length: _Optional[float] = ..., listening: _Optional[bytes] = ..., item_indices: _Optional[bytes] = ...) -> None: ...
    TEAMS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    teams: _containers.RepeatedCompositeFieldContainer[EvaluateResponse.Team]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, teams: _Optional[_Iterable[_Union[EvaluateResponse.Team, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class QueryRequest(_message.Message):
    __slots__ = ("team", "observations", "messages", "action_mask", "observer_index", "explorer_index")
    TEAM_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_INDEX_FIELD_NUMBER: _ClassVar[int]
    EXPLORER_INDEX_FIELD_NUMBER: _ClassVar[int]
    team: str
    observations: bytes
    messages: bytes
    action_mask: bytes
    observer_index: int
    explorer_index: int
    def __init__(self, team: _Optional[str] = ..., observations: _Optional[bytes] = ..., messages: _Optional[bytes] = ..., action_mask: _Optional[bytes] = ..., observer_index: _Optional[int] = ..., explorer_index: _Optional[int] = ...) -> None: ...

class QueryResponse(_message.Message):
    __slots__ = ("messages", "actions")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    messages: bytes
    actions: bytes
    def __init__(self, messages: _Optional[bytes] = ..., actions: _Optional[bytes] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InjectRequest(_message.Message):
    __slots__ = ("faults", "clear", "remove")
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    CLEAR_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    faults: _containers.RepeatedScalarFieldContainer[str]
    clear: bool
    remove: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, faults: _Optional[_Iterable[str]] = ..., clear: _Optional[bool] = ..., remove: _Optional[_Iterable[str]] = ...) -> None: ...

class InjectResponse(_message.Message):
    __slots__ = ("tick", "faults", "remaining_ticks", "learning_rate")
    TICK_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    REMAINING_TICKS_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    tick: int
    faults: _containers.RepeatedScalarFieldContainer[str]
    remaining_ticks: int
    learning_rate: float
    def __init__(self, tick: _Optional[int] = ..., faults: _Optional[_Iterable[str]] = ..., remaining_ticks: _Optional[int] = ..., learning_rate: _Optional[float] = ...) -> None: ...

class PollRequest(_message.Message):
    __slots__ = ("tick", "health")
    TICK_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    tick: int
    health: bool
    def __init__(self, tick: _Optional[int] = ..., health: _Optional[bool] = ...) -> None: ...

class PollResponse(_message.Message):
    __slots__ = ("rows", "health")
    class HealthEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ROWS_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    rows: bytes
    health: _containers.ScalarMap[str, str]
    def __init__(self, rows: _Optional[bytes] = ..., health: _Optional[_Mapping[str, str]] = ...) -> None: ...
