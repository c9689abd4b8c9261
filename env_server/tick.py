"""One tick, which training, evaluation and random rollouts all run with different policies.

The policies in policies/pair_policies.py select their actions by `exchange_messages`.
"""

from collections.abc import Sequence

from bitspeak_core.arrays import Floats
from env_server.algorithms.base import Algorithm, TrainingBatch
from env_server.channel.channel import Channel
from env_server.channel.transmission import Transmission
from env_server.clients.pair import AgentPair
from env_server.clients.scheduling import run_round_robin
from env_server.envs.episodes import EpisodeRunner, Policy, PolicyOutput, TimeStep, Transition


def run_tick(
    runner: EpisodeRunner, policies: Sequence[Policy]
) -> tuple[list[Transition], list[PolicyOutput]]:
    """Step every environment once, and return each team's transition and policy output.

    Args:
        runner: the environments and their current episodes.
        policies: one for each team. While one waits for an agent's reply, the others run.
    """
    policy_outputs = run_round_robin(
        policy.select_actions(time_step)
        for policy, time_step in zip(policies, runner.time_steps, strict=True)
    )
    transitions = runner.step([output.actions for output in policy_outputs])
    for policy, transition in zip(policies, transitions, strict=True):
        policy.store_transition(transition)
    return transitions, policy_outputs


async def exchange_messages(
    pair: AgentPair,
    channel: Channel,
    time_step: TimeStep | None,
    algorithm: Algorithm | None = None,
    batch: TrainingBatch | None = None,
) -> PolicyOutput:
    """Run Observer → channel → Explorer, and return the messages and greedy actions.

    Acting and training share one request to each agent. With a batch, the Explorer's gradient is
    then backpropagated through the channel to the Observer.

    Args:
        pair: the team's agents.
        channel: the channel between them.
        time_step: the observations to act on, or None to train only.
        algorithm: the team's algorithm, which is required with `batch`.
        batch: the batch to train on, or None to act only.
    """
    hidden_states = pair.get_hidden_states(time_step)
    member_indices = pair.get_member_indices(time_step)

    # The Observer generates messages. Meanwhile, the algorithm computes the Explorer's targets.
    pending_messages = pair.observer.request_messages(time_step, batch)
    targets = None
    if algorithm and batch:
        targets = algorithm.compute_targets(batch)
    sent = await pending_messages

    # The messages cross the channel.
    if batch:
        agent_steps = batch.transitions.agent_steps
        transmission = Transmission(channel, sent, time_step, agent_steps, batch.transitions.window)
        await _unroll_observer(pair, transmission, batch)
    else:
        transmission = Transmission(channel, sent, time_step)
    received = transmission.received
    pair.observer.store_received(received.rollout, time_step)

    # The Explorer selects actions and computes its loss. Meanwhile, the critic is updated.
    pending_actions = pair.explorer.request_actions(received, time_step, batch, targets)
    if algorithm and batch:
        algorithm.update_critic(batch)
    explorer_result = await pending_actions

    # The gradient of that loss goes back through the channel.
    if algorithm and batch:
        await _backpropagate_feedback(pair, transmission, batch, explorer_result.feedback)
        algorithm.process_reply(batch, explorer_result.reply)

    return PolicyOutput(
        actions=explorer_result.actions,
        sent=sent.rollout,
        received=received.rollout,
        fault_label=channel.label,
        hidden_states=hidden_states,
        member_indices=member_indices,
    )


async def _unroll_observer(
    pair: AgentPair, transmission: Transmission, batch: TrainingBatch
) -> None:
    """Transmit a window's remaining steps. A recurrent Observer's input includes the last one."""
    observer = pair.observer.get_learning_member(batch)
    while not transmission.is_complete:
        messages = await observer.request_next_step(batch, transmission.received_steps)
        transmission.transmit_segment(messages)


async def _backpropagate_feedback(
    pair: AgentPair, transmission: Transmission, batch: TrainingBatch, explorer_feedback: Floats
) -> None:
    """Pass the Explorer's feedback through the channel to the Observer, from the last step back."""
    observer = pair.observer.get_learning_member(batch)
    feedback = transmission.backpropagate_segment(explorer_feedback)
    while transmission.pending_segments:
        # A recurrent Observer's gradient on its input messages goes on to their senders.
        input_feedback = await observer.backward_step(feedback, batch)
        feedback = transmission.backpropagate_segment(explorer_feedback, input_feedback)
    observer.queue_gradient(feedback, batch)
