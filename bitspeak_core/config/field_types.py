"""Pydantic field types that several settings share."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bitspeak_core.config.algorithms import ALGORITHMS


def _normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _normalize_preset_name(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _join_with_commas(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


CaseInsensitive = BeforeValidator(_normalize_case)
AsList = BeforeValidator(_wrap_in_list)
CommaSeparated = Annotated[str, BeforeValidator(_join_with_commas)]

UnitInterval = Annotated[float, Field(ge=0, le=1)]
PositiveCount = Annotated[int, Field(ge=1, le=10**9)]
Coefficient = Annotated[float, Field(ge=0, le=1000)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
LayerSize = Annotated[int, Field(ge=1, le=4096)]

Auto = Annotated[Literal["auto"], CaseInsensitive]
OptionalRole = Annotated[Literal["none", "observer", "explorer"], CaseInsensitive]
Activation = Annotated[Literal["silu", "relu", "tanh", "linear"], CaseInsensitive]
GradientEstimator = Annotated[Literal["straight_through", "exact", "reinforce"], CaseInsensitive]
RateSchedule = Annotated[Literal["linear", "quadratic", "decay", "constant"], CaseInsensitive]
OptionalLogName = Annotated[Literal["train", "untrained"], CaseInsensitive]
Device = Annotated[str, Field(min_length=1), CaseInsensitive]
Precision = Annotated[Literal["float32", "bfloat16"], CaseInsensitive]
AlgorithmName = Annotated[
    str,
    Field(pattern=f"^({'|'.join(ALGORITHMS)})$", json_schema_extra={"enum": [*ALGORITHMS]}),
    CaseInsensitive,
]
PresetName = Annotated[str, BeforeValidator(_normalize_preset_name)]
ScriptName = Annotated[Literal["still", "random", "chase"], CaseInsensitive]
