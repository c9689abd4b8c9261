from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_OBSERVER: _ClassVar[Role]
    ROLE_EXPLORER: _ClassVar[Role]

class Ability(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ABILITY_UNSPECIFIED: _ClassVar[Ability]
    ABILITY_VIEWS: _ClassVar[Ability]
    ABILITY_SCORES: _ClassVar[Ability]
    ABILITY_POLICY_LESSONS: _ClassVar[Ability]
    ABILITY_SYMBOLS: _ClassVar[Ability]
    ABILITY_ESTIMATORS: _ClassVar[Ability]
    ABILITY_TEAMMATES: _ClassVar[Ability]
    ABILITY_MEMORY: _ClassVar[Ability]

class Estimator(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ESTIMATOR_STRAIGHT_THROUGH: _ClassVar[Estimator]
    ESTIMATOR_EXACT: _ClassVar[Estimator]
    ESTIMATOR_REINFORCE: _ClassVar[Estimator]
ROLE_UNSPECIFIED: Role
ROLE_OBSERVER: Role
ROLE_EXPLORER: Role
ABILITY_UNSPECIFIED: Ability
ABILITY_VIEWS: Ability
ABILITY_SCORES: Ability
ABILITY_POLICY_LESSONS: Ability
ABILITY_SYMBOLS: Ability
ABILITY_ESTIMATORS: Ability
ABILITY_TEAMMATES: Ability
ABILITY_MEMORY: Ability
ESTIMATOR_STRAIGHT_THROUGH: Estimator
ESTIMATOR_EXACT: Estimator
ESTIMATOR_REINFORCE: Estimator

class View(_message.Message):
    __slots__ = ("values", "pictures", "candidates")
    class Picture(_message.Message):
        __slots__ = ("height", "width", "channels")
        HEIGHT_FIELD_NUMBER: _ClassVar[int]
        WIDTH_FIELD_NUMBER: _ClassVar[int]
        CHANNELS_FIELD_NUMBER: _ClassVar[int]
        height: int
        width: int
        channels: int
        def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., channels: _Optional[int] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    pictures: _containers.RepeatedCompositeFieldContainer[View.Picture]
    candidates: int
    def __init__(self, values: _Optional[_Iterable[int]] = ..., pictures: _Optional[_Iterable[_Union[View.Picture, _Mapping]]] = ..., candidates: _Optional[int] = ...) -> None: ...

class Terms(_message.Message):
    __slots__ = ("version", "role", "bits", "observation_size", "actions", "view", "branches", "symbols", "variable_length", "slots", "memory")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SIZE_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    SYMBOLS_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    version: int
    role: Role
    bits: int
    observation_size: int
    actions: int
    view: View
    branches: _containers.RepeatedScalarFieldContainer[int]
    symbols: int
    variable_length: bool
    slots: int
    memory: int
    def __init__(self, version: _Optional[int] = ..., role: _Optional[_Union[Role, str]] = ..., bits: _Optional[int] = ..., observation_size: _Optional[int] = ..., actions: _Optional[int] = ..., view: _Optional[_Union[View, _Mapping]] = ..., branches: _Optional[_Iterable[int]] = ..., symbols: _Optional[int] = ..., variable_length: _Optional[bool] = ..., slots: _Optional[int] = ..., memory: _Optional[int] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("memory", "fresh", "heard", "spoke")
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    HEARD_FIELD_NUMBER: _ClassVar[int]
    SPOKE_FIELD_NUMBER: _ClassVar[int]
    memory: bytes
    fresh: bytes
    heard: bytes
    spoke: bytes
    def __init__(self, memory: _Optional[bytes] = ..., fresh: _Optional[bytes] = ..., heard: _Optional[bytes] = ..., spoke: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("terms", "team", "seed", "frozen", "discount", "lag", "settings", "estimator", "without_target")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    DISCOUNT_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATOR_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_TARGET_FIELD_NUMBER: _ClassVar[int]
    terms: Terms
    team: str
    seed: int
    frozen: bool
    discount: float
    lag: int
    settings: str
    estimator: Estimator
    without_target: bool
    def __init__(self, terms: _Optional[_Union[Terms, _Mapping]] = ..., team: _Optional[str] = ..., seed: _Optional[int] = ..., frozen: _Optional[bool] = ..., discount: _Optional[float] = ..., lag: _Optional[int] = ..., settings: _Optional[str] = ..., estimator: _Optional[_Union[Estimator, str]] = ..., without_target: _Optional[bool] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("learning_rate", "target_mix", "entropy_bonus", "length_cost")
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    TARGET_MIX_FIELD_NUMBER: _ClassVar[int]
    ENTROPY_BONUS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_COST_FIELD_NUMBER: _ClassVar[int]
    learning_rate: float
    target_mix: float
    entropy_bonus: float
    length_cost: float
    def __init__(self, learning_rate: _Optional[float] = ..., target_mix: _Optional[float] = ..., entropy_bonus: _Optional[float] = ..., length_cost: _Optional[float] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data", "last")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    last: bool
    def __init__(self, data: _Optional[bytes] = ..., last: _Optional[bool] = ...) -> None: ...

class Save(_message.Message):
    __slots__ = ("offset",)
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    offset: int
    def __init__(self, offset: _Optional[int] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ("chunk", "weights_only")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    chunk: Chunk
    weights_only: bool
    def __init__(self, chunk: _Optional[_Union[Chunk, _Mapping]] = ..., weights_only: _Optional[bool] = ...) -> None: ...

class Restored(_message.Message):
    __slots__ = ("carried", "fresh")
    CARRIED_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    carried: _containers.RepeatedScalarFieldContainer[str]
    fresh: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, carried: _Optional[_Iterable[str]] = ..., fresh: _Optional[_Iterable[str]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("id", "observations", "next_observations", "context", "step")
    ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    id: int
    observations: bytes
    next_observations: bytes
    context: Context
    step: int
    def __init__(self, id: _Optional[int] = ..., observations: _Optional[bytes] = ..., next_observations: _Optional[bytes] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., step: _Optional[int] = ...) -> None: ...

class SpokenBatch(_message.Message):
    __slots__ = ("id", "messages", "next_messages")
    ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    id: int
    messages: bytes
    next_messages: bytes
    def __init__(self, id: _Optional[int] = ..., messages: _Optional[bytes] = ..., next_messages: _Optional[bytes] = ...) -> None: ...

class Feedback(_message.Message):
    __slots__ = ("id", "gradient", "update", "losses")
    ID_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    id: int
    gradient: bytes
    update: Update
    losses: bytes
    def __init__(self, id: _Optional[int] = ..., gradient: _Optional[bytes] = ..., update: _Optional[_Union[Update, _Mapping]] = ..., losses: _Optional[bytes] = ...) -> None: ...

class ObserverFrame(_message.Message):
    __slots__ = ("hello", "feedback", "act", "learn", "save", "restore", "context")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    LEARN_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    feedback: Feedback
    act: bytes
    learn: Batch
    save: Save
    restore: Restore
    context: Context
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., feedback: _Optional[_Union[Feedback, _Mapping]] = ..., act: _Optional[bytes] = ..., learn: _Optional[_Union[Batch, _Mapping]] = ..., save: _Optional[_Union[Save, _Mapping]] = ..., restore: _Optional[_Union[Restore, _Mapping]] = ..., context: _Optional[_Union[Context, _Mapping]] = ...) -> None: ...

class ObserverReply(_message.Message):
    __slots__ = ("terms", "act", "learn", "save", "restore", "abilities", "memory", "on_heard", "weight_count", "custom_loss")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    LEARN_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    ABILITIES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    ON_HEARD_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_COUNT_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_LOSS_FIELD_NUMBER: _ClassVar[int]
    terms: Terms
    act: bytes
    learn: SpokenBatch
    save: Chunk
    restore: Restored
    abilities: _containers.RepeatedScalarFieldContainer[Ability]
    memory: bytes
    on_heard: Feedback
    weight_count: int
    custom_loss: float
    def __init__(self, terms: _Optional[_Union[Terms, _Mapping]] = ..., act: _Optional[bytes] = ..., learn: _Optional[_Union[SpokenBatch, _Mapping]] = ..., save: _Optional[_Union[Chunk, _Mapping]] = ..., restore: _Optional[_Union[Restored, _Mapping]] = ..., abilities: _Optional[_Iterable[_Union[Ability, str]]] = ..., memory: _Optional[bytes] = ..., on_heard: _Optional[_Union[Feedback, _Mapping]] = ..., weight_count: _Optional[int] = ..., custom_loss: _Optional[float] = ...) -> None: ...

class Lesson(_message.Message):
    __slots__ = ("id", "messages", "next_messages", "actions", "rewards", "terminated", "update", "views", "next_views")
    ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_VIEWS_FIELD_NUMBER: _ClassVar[int]
    id: int
    messages: bytes
    next_messages: bytes
    actions: bytes
    rewards: bytes
    terminated: bytes
    update: Update
    views: bytes
    next_views: bytes
    def __init__(self, id: _Optional[int] = ..., messages: _Optional[bytes] = ..., next_messages: _Optional[bytes] = ..., actions: _Optional[bytes] = ..., rewards: _Optional[bytes] = ..., terminated: _Optional[bytes] = ..., update: _Optional[_Union[Update, _Mapping]] = ..., views: _Optional[bytes] = ..., next_views: _Optional[bytes] = ...) -> None: ...

class PolicyLesson(_message.Message):
    __slots__ = ("id", "messages", "chances", "legal", "update", "views", "context", "weights")
    ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    CHANCES_FIELD_NUMBER: _ClassVar[int]
    LEGAL_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    messages: bytes
    chances: bytes
    legal: bytes
    update: Update
    views: bytes
    context: Context
    weights: bytes
    def __init__(self, id: _Optional[int] = ..., messages: _Optional[bytes] = ..., chances: _Optional[bytes] = ..., legal: _Optional[bytes] = ..., update: _Optional[_Union[Update, _Mapping]] = ..., views: _Optional[bytes] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., weights: _Optional[bytes] = ...) -> None: ...

class ExplorerFrame(_message.Message):
    __slots__ = ("hello", "act", "learn", "follow", "save", "restore", "score", "views", "context")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    LEARN_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    act: bytes
    learn: Lesson
    follow: PolicyLesson
    save: Save
    restore: Restore
    score: bool
    views: bytes
    context: Context
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., act: _Optional[bytes] = ..., learn: _Optional[_Union[Lesson, _Mapping]] = ..., follow: _Optional[_Union[PolicyLesson, _Mapping]] = ..., save: _Optional[_Union[Save, _Mapping]] = ..., restore: _Optional[_Union[Restore, _Mapping]] = ..., score: _Optional[bool] = ..., views: _Optional[bytes] = ..., context: _Optional[_Union[Context, _Mapping]] = ...) -> None: ...

class ExplorerReply(_message.Message):
    __slots__ = ("terms", "act", "feedback", "td_errors", "save", "restore", "scores", "abilities", "memory", "weight_count", "loss", "custom_loss")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    TD_ERRORS_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ABILITIES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_COUNT_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_LOSS_FIELD_NUMBER: _ClassVar[int]
    terms: Terms
    act: bytes
    feedback: Feedback
    td_errors: bytes
    save: Chunk
    restore: Restored
    scores: bytes
    abilities: _containers.RepeatedScalarFieldContainer[Ability]
    memory: bytes
    weight_count: int
    loss: float
    custom_loss: float
    def __init__(self, terms: _Optional[_Union[Terms, _Mapping]] = ..., act: _Optional[bytes] = ..., feedback: _Optional[_Union[Feedback, _Mapping]] = ..., td_errors: _Optional[bytes] = ..., save: _Optional[_Union[Chunk, _Mapping]] = ..., restore: _Optional[_Union[Restored, _Mapping]] = ..., scores: _Optional[bytes] = ..., abilities: _Optional[_Iterable[_Union[Ability, str]]] = ..., memory: _Optional[bytes] = ..., weight_count: _Optional[int] = ..., loss: _Optional[float] = ..., custom_loss: _Optional[float] = ...) -> None: ...
