"""The first request of an agent's stream, and the abilities that the run requires of the agent."""

from bitspeak_core.config.reset_schedule import ResetEvent
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.seeding import derive_seed
from env_server.algorithms.base import Algorithm
from env_server.envs.base import Team
from protos import PROTOCOL_VERSION
from protos import agents_pb2 as pb


def build_handshake(
    settings: Settings, team: Team, member: ResetEvent, algorithm: Algorithm
) -> tuple[pb.Hello, dict[int, str]]:
    """Return the hello, and each required `Ability` with the advice for an agent that lacks it.

    Args:
        settings: the run's settings.
        team: the team that the agent controls.
        member: the agent's role, its index in the population and the tick of its creation.
        algorithm: the team's algorithm.
    """
    if team.slot_count or settings.is_recurrent:
        _validate_sequence_settings(settings, team)
    role = member.role
    # The first member's seed does not depend on whether there is a population.
    member_key = (member.member_index, member.tick) if member.member_index or member.tick else ()
    hello = pb.Hello(
        terms=_build_terms(settings, team, role),
        team=team.name,
        seed=derive_seed(settings.seed, settings.generation, team.name, role, *member_key),
        frozen=settings.freeze == role,
        settings=settings.model_dump_json(include={role, "learning"}),
        estimator=f"ESTIMATOR_{settings.observer.estimator.upper()}",
        without_target=not algorithm.uses_agent_targets,
    )
    if role == "observer":
        hello.lag = settings.learning.lag
    else:
        hello.discount = algorithm.discount
    advice = _get_required_abilities(settings, team, hello)
    if role == "explorer":
        advice |= algorithm.explorer_abilities
    return hello, advice


def _build_terms(settings: Settings, team: Team, role: str) -> pb.Terms:
    space = settings.message_space
    selector = team.make_selector(role)
    is_explorer = role == "explorer"
    terms = pb.Terms(
        version=PROTOCOL_VERSION,
        role=pb.ROLE_EXPLORER if is_explorer else pb.ROLE_OBSERVER,
        bits=space.length,
        observation_size=selector.vector_size,
        memory=getattr(settings, role).memory,
    )
    if selector.view.ByteSize():
        terms.view.CopyFrom(selector.view)
    if not space.is_bits:
        terms.symbols = space.vocab_size
        terms.variable_length = space.variable_length
    # An Observer receives messages only if it is recurrent.
    if is_explorer or terms.memory:
        terms.slots = team.slot_count
    if is_explorer:
        terms.actions = team.action_spec.logit_count
        if team.action_spec.is_compound:
            terms.branches.extend(team.action_spec.branch_sizes)
    return terms


def _get_required_abilities(settings: Settings, team: Team, hello: pb.Hello) -> dict[int, str]:
    terms = hello.terms
    is_explorer = terms.role == pb.ROLE_EXPLORER
    advice: dict[int, str] = {}
    if is_explorer and (terms.observation_size or terms.view.pictures):
        advice[pb.ABILITY_VIEWS] = "To run without it, add --set explorer.sees=none"
    elif terms.HasField("view"):
        advice[pb.ABILITY_VIEWS] = (
            "Categorical attributes and images require it, unless worlds.flatten is set"
        )
    if terms.symbols:
        advice[pb.ABILITY_SYMBOLS] = "To run without it, use --bits"
    has_message_costs = not is_explorer and (settings.observer.entropy or settings.length_cost)
    if hello.estimator != pb.ESTIMATOR_STRAIGHT_THROUGH or has_message_costs:
        advice[pb.ABILITY_ESTIMATORS] = (
            "observer.estimator, observer.entropy and length_cost require it"
        )
    if terms.memory or (is_explorer and settings.is_recurrent):
        advice[pb.ABILITY_MEMORY] = (
            "To run without it, set observer.memory and explorer.memory to 0"
        )
    if terms.slots:
        advice[pb.ABILITY_TEAMMATES] = "Receiving messages from teammates requires it"
    if is_explorer and team.needs_logits:
        advice[pb.ABILITY_SCORES] = "Action masks and compound actions require it"
    return advice


def _validate_sequence_settings(settings: Settings, team: Team) -> None:
    """Raise BadInput for settings that support neither recurrence nor messages from teammates."""
    feature = "receives messages from its teammates" if team.slot_count else "has memory"
    cause = f"the team '{team.name}' {feature}"
    if settings.observer.estimator == "exact":
        raise BadInput(
            f"{cause}, but observer.estimator=exact requires each loss to depend on one message. "
            "Use straight_through or reinforce"
        )
