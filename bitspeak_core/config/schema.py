"""Every setting, declared once with its type, default and description.

`resolution.py` applies the overrides of these defaults. Each description is one line, because it
becomes a table row in docs/settings.md.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from bitspeak_core.config.field_types import (
    Activation,
    AlgorithmName,
    AsList,
    Auto,
    CaseInsensitive,
    Coefficient,
    CommaSeparated,
    Device,
    GradientEstimator,
    LayerSize,
    OptionalLogName,
    OptionalRole,
    PositiveCount,
    Precision,
    PresetName,
    RateSchedule,
    ScriptName,
    Seconds,
    UnitInterval,
)
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.kinds import MAX_DELAY
from bitspeak_core.faults.schedule import FaultSpec, parse_faults
from bitspeak_core.plugins.loading import is_code_spec
from protos import MAX_BITS, MAX_SYMBOLS
from protos.message_space import MessageSpace

MAX_HIDDEN_SIZE = 4096
MAX_POPULATION_SIZE = 32
MAX_EPISODES = 10**6  # with more, two evaluation seeds would share episodes
# The settings that may name user code, by their key in run.json's `made_by.code`. The part of
# that key before any dot is the role of the service that runs the code.
CODE_SETTING_KEYS = {
    "env": "env",
    "observer": "observer.network",
    "explorer": "explorer.network",
    "observer.loss": "observer.loss",
    "explorer.loss": "explorer.loss",
    "env.metrics": "record.custom_metrics",
}
FAULT_CODE_PREFIX = "env.fault."  # that key for a user's fault, before the name of its class
DEVICE_KEYS = ("observer.device", "explorer.device", "critic.device")
MLP_KEYS = ("hidden", "activation", "layer_norm", "start_scale")  # which `network` replaces


class SettingsSection(BaseModel):
    """An immutable table of settings that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class EnvSettings(SettingsSection):
    count: Annotated[int, Field(ge=1, le=16_384)] = 32
    """Number of parallel environments in training."""
    backend: Annotated[Literal["auto", "numpy", "pettingzoo"], CaseInsensitive] = "auto"
    """mpe2 implementation. `numpy` is bitspeak's vectorized port, which `auto` prefers."""
    max_steps: PositiveCount | Auto = "auto"
    """Episode step limit. `auto` is the limit that the environment declares, or else 1,000."""
    scale: bool = True
    """Observation normalization and reward scaling, for learning. The log keeps raw values."""
    flatten: bool = False
    """Flatten each observation to a float vector, as Gymnasium does, on the wire and in the log."""
    picture_side: Annotated[int, Field(ge=8, le=512)] | Literal[0] = 0
    """Maximum image side. A larger image is downscaled by an integer factor. 0 is no limit."""
    action_masks: bool = True
    """Action masking: enforce the environment's `action_mask`. `false` ignores it."""
    drop_unreadable: bool = False
    """Drop the observation subspaces that a network cannot read, even if their values vary."""
    check: bool = True
    """Validate the environment at the start, and reject it for problems like persistent state."""
    processes: Annotated[int, Field(ge=1, le=64)] | Auto = "auto"
    """Environment worker processes. `auto` uses several if steps are slow. No result changes."""
    own_channel: bool = False
    """Keep mpe2's native channel on. Only format 1 runs have it, and new runs may not set it."""


class NetworkSettings(SettingsSection):
    hidden: Annotated[list[LayerSize], AsList, Field(max_length=16)] = [64, 64]
    """Hidden layer sizes. `[]` is a linear network."""
    activation: Annotated[list[Activation], AsList, Field(min_length=1)] = ["silu"]
    """Activation function of each hidden layer. The last one repeats."""
    layer_norm: bool = False
    """LayerNorm on each hidden layer, before its activation."""
    rate_scale: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """Learning rate multiplier: this network's rate is this times `learning.rate`."""
    start_scale: Annotated[float, Field(ge=0, le=1000)] = 1.0
    """Initialization gain of the output layer. It does not apply to a custom `network`."""
    weight_decay: Coefficient = 0.0
    """Decoupled weight decay, as in AdamW: an update shrinks the weights by this times the rate."""
    max_grad_norm: Coefficient = 0.0
    """Gradient clipping: the maximum L2 norm of the network's gradient. 0 disables it."""
    device: Device = "cpu"
    """Torch device, such as `cuda` or `cuda:1`. `--device` sets it for all three networks."""
    precision: Precision = "float32"
    """Mixed precision: `bfloat16` runs the forward pass under `torch.autocast`."""


class AgentSettings(NetworkSettings):
    network: str = ""
    """Custom `torch.nn.Module`, as `file.py:name` or `module:name`. It replaces `hidden`."""
    hidden_rate: UnitInterval = 1.0
    """Learning rate multiplier for every layer but the output layer."""
    loss: str = ""
    """Auxiliary loss function, as `file.py:name` or `module:name`. It is added to the loss."""
    sees: CommaSeparated = "auto"
    """Observed features: `all`, `none`, Dict keys or indices (`0-3,6`). `auto` is the env's own."""
    memory: Annotated[int, Field(ge=0, le=MAX_HIDDEN_SIZE)] = 0
    """GRU hidden size, or 0. A recurrent Observer also reads what its Explorer last received."""
    threads: Annotated[int, Field(ge=1, le=256)] | Auto = "auto"
    """CPU threads. `auto` is 1, or one per core, up to 8, from 250,000 weights."""


class ObserverSettings(AgentSettings):
    normalise: bool = True
    """Batch normalization of the logits, which keeps every bit in use."""
    noise: Annotated[float, Field(ge=0, le=100)] = 0.3
    """Logit noise scale in training: logistic noise for bits, and Gumbel noise for symbols."""
    sharpness: Annotated[float, Field(gt=0, le=100)] = 1.0
    """Inverse temperature of the straight-through surrogate, sigmoid(sharpness × logit)."""
    estimator: GradientEstimator = "straight_through"
    """Gradient estimator. Feedback is the loss's gradient, its change per symbol, or its value."""
    relay: Annotated[Literal["gradient", "flips"], CaseInsensitive] = "gradient"
    """A recurrent Observer's feedback on a received bit: the gradient, or a finite difference."""
    entropy: Coefficient = 0.0
    """Entropy bonus coefficient, per nat of a message. It decays to 0 over the run."""
    logit_cost: Coefficient = 0.0
    """L2 penalty on the logits. Unlike `entropy`, it still acts on a saturated logit."""
    first_length_cost: Coefficient = 0.0
    """Initial length penalty. If above `length_cost`, it decays to that value over the run."""

    @property
    def uses_batch_norm(self) -> bool:
        """False for a recurrent Observer: one time step of a batch is too few for statistics."""
        return self.normalise and not self.memory


class ExplorerSettings(AgentSettings):
    signed: bool = True
    """Signed input encoding: bits are −1 and 1 rather than 0 and 1."""
    centre: bool = True
    """DQN: subtract the mean of the Q-values, which leaves the state value to the critic."""
    frozen_gain: Annotated[float, Field(ge=0, le=1000)] = 1.0
    """Initial output gain, a frozen Explorer's one trained scalar. 0 keeps the saved gain."""


class CriticSettings(NetworkSettings):
    enabled: bool = True
    """DQN: potential-based reward shaping by a state value, so the bits can encode the action."""
    normalise: bool = False
    """DQN: divide shaped rewards by their mean magnitude in that state. Needs dense rewards."""
    least_scale: Annotated[float, Field(gt=0)] = 0.007
    """DQN: minimum divisor for `critic.normalise`, in reward units."""


class LearningSettings(SettingsSection):
    method: AlgorithmName = "distillation"
    """Algorithm: distillation of a critic, supervised learning from `info["answer"]`, or DQN."""
    steps: Annotated[int, Field(ge=1, le=100)] = 15
    """Distillation: maximum n of the critic's n-step return."""
    temperature: Annotated[float, Field(gt=0, le=100)] = 0.15
    """Distillation: softmax temperature that turns the critic's advantages into target policies."""
    weighting: UnitInterval = 0.0
    """Distillation, in conversations: loss weight exponent on a step's mean absolute advantage."""
    window: Annotated[int, Field(ge=1, le=MAX_DELAY)] = 32
    """Maximum replayed sequence length for recurrent agents (truncated BPTT)."""
    stop_early: bool = True
    """Early stopping, once the greedy return stays near the best seen. `ticks` turns it off."""
    optimiser: Annotated[Literal["adam", "sgd"], CaseInsensitive] = "adam"
    """Optimizer of both agents and the critic."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Adam's β₁."""
    init: Annotated[Literal["torch", "glorot"], CaseInsensitive] = "torch"
    """Weight initialization: torch's default, or Glorot uniform with zero biases."""
    rate: Annotated[float, Field(ge=0, le=1e6)] = 0.01
    """Initial learning rate."""
    schedule: RateSchedule = "linear"
    """Learning rate schedule to 0. `quadratic` is (1 − progress)²; `decay` starts halfway."""
    discount: UnitInterval | Auto = "auto"
    """Discount γ. `auto` is 1 − 1 / step limit, in 0.9 to 0.99. DQN: 1 − 5 / limit, up to 0.995."""
    loss: Annotated[Literal["mse", "smooth_l1"], CaseInsensitive] = "mse"
    """DQN: loss function on the TD errors."""
    beta: Annotated[float, Field(gt=0)] = 0.05
    """DQN: Huber threshold, at which `smooth_l1` changes from quadratic to linear."""
    loss_per_action: bool = False
    """DQN: divide the loss by the number of actions."""
    every: PositiveCount = 1
    """Training frequency: ticks between rounds of updates."""
    batch: Annotated[int, Field(ge=2, le=65_536)] = 256
    """Batch size: replayed transitions per update."""
    samples: Annotated[int, Field(ge=0, le=10**7)] = 0
    """Replayed transitions per round of updates, split into batches. 0 is one batch."""
    target_every: PositiveCount = 1
    """Target network update interval, in rounds of updates."""
    target_mix: UnitInterval = 0.25
    """Polyak coefficient τ of a target network update. 1 copies the weights."""
    lag: Annotated[int, Field(ge=0, le=1)] = 1
    """Gradient delay of the Observer, in updates. 1 overlaps its update with the Explorer's."""
    memory: Annotated[int, Field(ge=1, le=10**8)] | Auto = "auto"
    """Replay buffer capacity per team. `auto` is 60,000 steps, or 100 per agent, up to 256 MB."""


class EpsilonSettings(SettingsSection):
    start: UnitInterval = 1.0
    """Initial ε, the probability of a random action."""
    end: UnitInterval = 0.05
    """Final ε."""
    span: UnitInterval = 0.2
    """Exploration fraction: the fraction of the run over which ε decays linearly."""
    factor: UnitInterval = 1.0
    """Exponential decay: ε is also multiplied by this after each round of updates."""
    hold: Annotated[int, Field(ge=1, le=10_000)] = 100
    """Maximum repeats of a random action, Zipf-distributed, in every second environment."""
    curiosity: Annotated[float, Field(ge=0, le=100)] = 0.3
    """Distillation: intrinsic reward for novel observations. It decays to 0 over `span`."""
    caution: Annotated[float, Field(ge=0, le=100)] = 0.0
    """Distillation: constant penalty on novel observations, in the units of `curiosity`."""
    greedy_worlds: UnitInterval = 0.125
    """Fraction of the environments that never explore. They give the greedy return curve."""
    critic_worlds: UnitInterval = 0.25
    """Distillation: fraction of the environments in which the critic acts instead of the pair."""


class PopulationSettings(SettingsSection):
    observers: Annotated[int, Field(ge=1, le=MAX_POPULATION_SIZE)] = 1
    """Observers per team. One is sampled for each episode and for each update."""
    explorers: Annotated[int, Field(ge=1, le=MAX_POPULATION_SIZE)] = 1
    """Explorers per team. One is sampled for each episode and for each update."""
    replace_every: Annotated[int, Field(ge=0, le=10**9)] = 0
    """Reset interval: ticks after which a new agent replaces the oldest. 0 disables resets."""
    replace: Annotated[Literal["any", "observer", "explorer"], CaseInsensitive] = "any"
    """Role of the agents that are reset."""
    veteran_rate: UnitInterval = 0.1
    """Learning rate multiplier for the incumbents while a new agent learns."""

    @property
    def member_counts(self) -> dict[str, int]:
        """The number of members per team, by role."""
        return {"observer": self.observers, "explorer": self.explorers}

    @property
    def pair_count(self) -> int:
        return self.observers * self.explorers


class RecordSettings(SettingsSection):
    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] | Auto = "auto"
    """Episodes in the final evaluation. `auto` is 100 to 1,000, by their length. Games: 10,000."""
    baseline_episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] | Auto = "auto"
    """Episodes per baseline, the evaluation's first. `auto` is 30 to 200, or all if built in."""
    shuffle_pool: Annotated[int, Field(ge=100, le=100_000)] = 4096
    """Pool size for `shuffle` in an evaluation, in other episodes' messages. Fewer are faster."""
    metrics_every: PositiveCount = 25
    """Logging interval: ticks per row of `metrics.csv`."""
    probes: Annotated[int, Field(ge=1, le=10_000)] = 20
    """Number of probes after the one at tick 0."""
    logs: Annotated[list[OptionalLogName], AsList] = ["train", "untrained"]
    """Message logs to keep besides the evaluation's and the probe's. `[]` uses the least disk."""
    custom_metrics: str = ""
    """Metrics for `metrics.csv`, as `file.py:name`: a function of messages and observations."""
    tensorboard: bool = False
    """TensorBoard logging: also write the curves of `metrics.csv` to `RUN/tensorboard`."""


class CheckpointSettings(SettingsSection):
    seconds: Seconds = 8.0
    """Checkpoint interval in seconds."""
    ticks: Annotated[int, Field(ge=0)] = 0
    """Checkpoint interval in ticks, in addition to `seconds`. 0 disables it."""
    keep: Annotated[int, Field(ge=2)] = 3
    """Number of checkpoints to keep."""


class SupervisionSettings(SettingsSection):
    health_seconds: Seconds = 10.0
    """Health check timeout, after which a service counts as dead."""
    reply_seconds: Seconds = 600.0
    """Timeout for one reply from a live service."""
    restarts: Annotated[int, Field(ge=0)] = 3
    """Maximum consecutive restarts without a new checkpoint, after which the run stops."""


class Settings(SettingsSection):
    env: Annotated[str, Field(min_length=1)] = "simple"
    """Environment: a game, mpe2 name, Gymnasium or PettingZoo id, `module:Id`, `file.py:name`."""
    bits: Annotated[int, Field(ge=1, le=MAX_BITS)] = 8
    """Message length in bits."""
    symbols: Annotated[int, Field(ge=0, le=MAX_SYMBOLS)] = 0
    """Vocabulary size, for messages of symbols instead of `bits`."""
    length: Annotated[int, Field(ge=0, le=MAX_BITS)] = 0
    """Message length in symbols."""
    variable_length: bool = False
    """Variable-length messages: symbol 0 ends a message, and `length` is the maximum."""
    length_cost: Coefficient = 0.0
    """Length penalty: added to the Observer's loss for each symbol before the end symbol."""
    hears: Annotated[Literal["own", "teammates"], CaseInsensitive] = "own"
    """Communication topology: whose Observers send to an Explorer. `info["hears"]` overrides it."""
    preset: PresetName = "default"
    """Named set of hyperparameters. `default` selects one for the environment and architecture."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Random seed, from which every random generator is derived."""
    ticks: Annotated[int, Field(ge=0, le=10**9)] = 5000
    """Training length, unless the run stops early. A tick is one step of every environment."""
    fault: Annotated[list[str], AsList] = []
    """Channel faults, applied in order."""
    parent: str = ""
    """Parent run, whose weights initialize this one (`--from`)."""
    generation: Annotated[int, Field(ge=0)] = 0
    """The parent's generation plus 1. It is mixed into the seed, so a child's draws are new."""
    freeze: OptionalRole = "none"
    """Frozen agent, whose weights are not updated."""
    reset: OptionalRole = "none"
    """Reinitialized agent, which loads no weights from the parent. No other setting changes."""
    env_args: dict[str, JsonValue] = {}
    """Keyword arguments for the environment: `--set env_args.KEY=VALUE`."""
    script: dict[str, ScriptName] = {}
    """Scripted policies, for teams that do not learn: `--script TEAM=NAME`."""
    worlds: EnvSettings = EnvSettings()
    observer: ObserverSettings = ObserverSettings()
    explorer: ExplorerSettings = ExplorerSettings()
    critic: CriticSettings = CriticSettings()
    learning: LearningSettings = LearningSettings()
    epsilon: EpsilonSettings = EpsilonSettings()
    population: PopulationSettings = PopulationSettings()
    record: RecordSettings = RecordSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    supervision: SupervisionSettings = SupervisionSettings()

    @model_validator(mode="after")
    def _validate_channel(self) -> Self:
        """Check the message settings against each other, and normalize the fault specs."""
        if self.symbols == 1:
            raise BadInput("--symbols must be at least 2, got 1")
        if self.symbols and not self.length:
            raise BadInput(f"--symbols {self.symbols} needs --length, the symbols per message")
        if self.length and not self.symbols:
            raise BadInput(f"--length {self.length} needs --symbols, the vocabulary size")
        if self.symbols * self.length > MAX_SYMBOLS:
            raise BadInput(
                f"--symbols times --length must be at most {MAX_SYMBOLS:,}, "
                f"got {self.symbols:,} times {self.length:,}"
            )
        if self.variable_length and not self.symbols:
            raise BadInput("variable_length needs --symbols and --length: symbol 0 ends a message")
        if self.observer.estimator != "straight_through" and not self.observer.noise:
            raise BadInput(
                f"observer.noise must be above 0, got 0: "
                f"observer.estimator={self.observer.estimator} samples its messages"
            )
        # In place, because the model is frozen.
        self.fault[:] = [str(fault) for fault in self.faults]
        return self

    @property
    def faults(self) -> list[FaultSpec]:
        """The fault schedule, parsed from `fault`."""
        return parse_faults(self.fault, self.message_space.length)

    @property
    def message_space(self) -> MessageSpace:
        return MessageSpace(
            length=self.length or self.bits,
            vocab_size=self.symbols or 2,
            variable_length=self.variable_length,
        )

    @property
    def is_recurrent(self) -> bool:
        """Whether either agent has a GRU."""
        return bool(self.observer.memory or self.explorer.memory)

    @property
    def is_conversation(self) -> bool:
        """Whether an agent is recurrent, or Explorers receive their teammates' messages."""
        return self.is_recurrent or self.hears != "own"

    @property
    def message_summary(self) -> dict[str, JsonValue]:
        """The keys that describe the message space in a command's JSON result."""
        space = self.message_space
        return {
            "bits": space.length if space.is_bits else None,
            "symbols": space.vocab_size,
            "length": space.length,
            "variable_length": space.variable_length,
        }

    @property
    def code_specs(self) -> dict[str, str]:
        """The specs of the user code that the services run, by their keys in run.json."""
        specs = {
            "env": self.env if is_code_spec(self.env) else "",
            "observer": self.observer.network,
            "explorer": self.explorer.network,
            "observer.loss": self.observer.loss,
            "explorer.loss": self.explorer.loss,
            "env.metrics": self.record.custom_metrics,
        }
        for fault in self.faults:
            if fault.is_custom:
                specs[FAULT_CODE_PREFIX + fault.kind.rpartition(":")[2]] = fault.kind
        return {key: spec for key, spec in specs.items() if spec}

    @property
    def replaced_keys(self) -> set[str]:
        """The settings that others replace, and that a run's records therefore omit."""
        keys = {"bits"} if self.symbols else set()
        for role, agent in (("observer", self.observer), ("explorer", self.explorer)):
            if agent.network:
                keys |= {f"{role}.{name}" for name in MLP_KEYS}
        return keys

    @property
    def task(self) -> tuple[str, dict[str, JsonValue]]:
        """The environment's name and arguments."""
        return self.env, self.env_args

    @property
    def final_tick(self) -> int:
        """The last tick that runs. Its active faults are those of the end of the run."""
        return max(self.ticks - 1, 0)


def get_code_setting_key(code_role: str) -> str:
    """Return the setting that names the code with this key in `Settings.code_specs`."""
    return "fault" if code_role.startswith(FAULT_CODE_PREFIX) else CODE_SETTING_KEYS[code_role]
