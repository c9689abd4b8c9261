"""Names for the features and actions of the environments that bitspeak knows."""

from bitspeak_core.config.env_names import SWITCH_RIDDLE
from bitspeak_core.config.particle_observations import (
    TAG_DEFAULTS,
    ObservedVector,
    get_observed_vectors,
    get_tag_observed_vectors,
)
from bitspeak_core.config.schema import Settings

PARTICLE_ENVS = (
    "simple",
    "simple_tag",
    "simple_spread",
    "simple_speaker_listener",
    "simple_reference",
)
PARTICLE_ACTION_WORDS = {"0": "stay", "1": "left", "2": "right", "3": "down", "4": "up"}
SWITCH_RIDDLE_ACTION_WORDS = {"0": "wait", "1": "announce"}
# (agent count, landmark count) where agents observe landmarks but not their absolute position.
ENTITY_COUNTS = {"simple": (1, 1), "simple_speaker_listener": (1, 3), "simple_reference": (2, 3)}
CARTPOLE_FEATURE_NAMES = ["cart position", "cart velocity", "pole angle", "pole angular velocity"]


def get_particle_views(settings: Settings, team: str) -> list[list[ObservedVector]]:
    """Return, for each agent of `team`, the 2-D vectors that its observation starts with.

    The list is empty unless the environment is a particle environment whose layout is known.
    """
    env_args = settings.env_args
    if settings.env == "simple_tag":
        if not env_args.keys() <= TAG_DEFAULTS.keys():
            return []
        return get_tag_observed_vectors(env_args).get(team, [])
    if settings.env == "simple_spread" and env_args.keys() <= {"N", "max_cycles"}:
        agent_count = int(str(env_args.get("N", 3)))
        return [
            get_observed_vectors(index, ["agent"] * agent_count, ["landmark"] * agent_count)
            for index in range(agent_count)
        ]
    if settings.env not in ENTITY_COUNTS or settings.worlds.own_channel:
        return []
    agent_count, landmark_count = ENTITY_COUNTS[settings.env]
    landmarks = [ObservedVector("landmark", agent_count + index) for index in range(landmark_count)]
    return [
        [ObservedVector("", index, is_velocity=True), *landmarks] for index in range(agent_count)
    ]


def get_feature_names(settings: Settings, team: str) -> list[str]:
    """Return the names of the observation's features, or an empty list if they are unknown.

    A 2-D vector has the features `NAME x` and `NAME y`.
    """
    if settings.env == "CartPole-v1":
        return CARTPOLE_FEATURE_NAMES
    views = get_particle_views(settings, team)
    if not views:
        return []
    vectors = views[0]
    teammate_kind = "prey" if settings.env == "simple_tag" and team == "agent" else team
    feature_names = []
    for vector in vectors:
        name = get_point_name(vector, vectors)
        # An agent numbers its teammates without itself, so the numbers differ from their names'.
        if vector.kind == teammate_kind:
            name = f"other {name}"
        feature_names += [f"{name} x", f"{name} y"]
    return feature_names


def get_action_words(settings: Settings) -> dict[str, str]:
    """Return the meaning of each action label, or an empty dict if they are unknown."""
    if settings.env == SWITCH_RIDDLE:
        return SWITCH_RIDDLE_ACTION_WORDS
    return PARTICLE_ACTION_WORDS if settings.env in PARTICLE_ENVS else {}


def get_point_name(point: ObservedVector, points: list[ObservedVector]) -> str:
    """Return the name of `point`, such as "landmark 1", among the `points` of one observation."""
    same_kind_indices = sorted({other.entity_index for other in points if other.kind == point.kind})
    entity_name = point.kind
    if len(same_kind_indices) > 1:
        entity_name = f"{point.kind} {same_kind_indices.index(point.entity_index)}"
    if point.is_velocity:
        return f"{entity_name} velocity".strip()
    return entity_name or "position"
