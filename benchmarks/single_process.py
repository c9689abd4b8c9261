"""A plain PyTorch baseline for the training loop on `simple`, with no gRPC and no log.

It has bitspeak's networks, batch size and updates. Its optional arguments are a JSON object of
settings, and the number of threads. It prints its ticks per second and its last training return.
"""

import copy
import json
import sys
import time

import numpy as np
import torch
from torch import nn

from env_server.algorithms import schedules
from env_server.algorithms.value_critic import MAX_NORMALIZED_ADVANTAGE, SCALE_LOSS_WEIGHT
from env_server.envs.builtin.scenarios import SimpleEnv
from orchestrator.runs.configuration import build_settings

OBSERVATION_SIZE = 4
ACTION_COUNT = 5
EPISODE_LENGTH = 25
# The columns of a transition: observation, next observation, action and reward.
TRANSITION_SIZES = [OBSERVATION_SIZE, OBSERVATION_SIZE, 1, 1]


def build_mlp(input_size, hidden_sizes, output_size):
    layers = []
    for hidden_size in hidden_sizes:
        layers += [nn.Linear(input_size, hidden_size), nn.SiLU()]
        input_size = hidden_size
    return nn.Sequential(*layers, nn.Linear(input_size, output_size))


def compute_advantages(networks, messages):
    """Return [batch, actions] zero-mean advantages for [batch, bits] messages of 0 and 1."""
    outputs = networks["explorer"](2 * messages - 1)
    return outputs - outputs.mean(1, keepdim=True)


def compute_greedy_advantages(networks, logit_mean, observations):
    """Return the advantages for noise-free messages: a bit is 1 above its `logit_mean`."""
    messages = (networks["observer"](observations) > logit_mean).float()
    return compute_advantages(networks, messages)


class SingleProcessDqn:
    """The Observer, Explorer and critic, with their target networks and one optimizer."""

    def __init__(self, settings):
        self.settings = settings
        self.logit_norm = nn.BatchNorm1d(settings.bits, affine=False)
        self.networks = nn.ModuleDict(
            {
                "observer": build_mlp(OBSERVATION_SIZE, settings.observer.hidden, settings.bits),
                "explorer": build_mlp(settings.bits, settings.explorer.hidden, ACTION_COUNT),
                "critic": build_mlp(OBSERVATION_SIZE, settings.critic.hidden, 2),
            }
        )
        for parameter in self.networks["explorer"][-1].parameters():
            parameter.data *= settings.explorer.start_scale
        self.target_networks = copy.deepcopy(self.networks)
        self.target_logit_mean = torch.zeros(settings.bits)
        self.optimizer = torch.optim.Adam(
            [{"params": network.parameters()} for network in self.networks.values()], fused=True
        )

    @torch.no_grad()
    def select_actions(self, observations, tick):
        """Return epsilon-greedy actions."""
        env_count = len(observations)
        is_random = torch.rand(env_count) < schedules.compute_epsilon(self.settings, tick)
        random_actions = torch.randint(ACTION_COUNT, (env_count,))
        advantages = compute_greedy_advantages(
            self.networks, self.logit_norm.running_mean, observations
        )
        return torch.where(is_random, random_actions, advantages.argmax(1))

    def compute_loss(self, batch):
        """Return the TD loss plus the loss of the critic's advantage scale."""
        settings = self.settings
        discount = settings.learning.discount
        observations, next_observations, actions, rewards = batch.split(TRANSITION_SIZES, dim=1)
        values, raw_scales = self.networks["critic"](observations).split(1, dim=1)
        scales = nn.functional.softplus(raw_scales) + settings.critic.least_scale
        with torch.no_grad():
            next_values = self.target_networks["critic"](next_observations)[:, :1]
            limit = MAX_NORMALIZED_ADVANTAGE * scales
            td_errors = (rewards + discount * next_values - values).clamp(-limit, limit)
            next_advantages = compute_greedy_advantages(
                self.target_networks, self.target_logit_mean, next_observations
            )
            targets = values + td_errors / scales + discount * next_advantages.amax(1, keepdim=True)

        noise = settings.observer.noise * torch.rand(len(batch), settings.bits).logit(1e-7)
        logits = self.logit_norm(self.networks["observer"](observations))
        soft_bits = torch.sigmoid((logits + noise) * settings.observer.sharpness)
        messages = (soft_bits > 0.5).float() + soft_bits - soft_bits.detach()  # straight-through
        q_values = values + compute_advantages(self.networks, messages).gather(1, actions.long())
        td_loss = nn.functional.mse_loss(q_values, targets)
        scale_loss = (td_errors.abs() / scales + scales.log()).mean()
        return td_loss + SCALE_LOSS_WEIGHT * scale_loss

    def update(self, batch, tick):
        """Take one gradient step, and update the target networks by Polyak averaging."""
        loss = self.compute_loss(batch)
        rate_scales = (1, self.settings.explorer.rate_scale, 1)
        for group, rate_scale in zip(self.optimizer.param_groups, rate_scales, strict=True):
            group["lr"] = schedules.compute_learning_rate(self.settings, tick) * rate_scale
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

        tau = self.settings.learning.target_mix
        with torch.no_grad():
            for target, parameter in zip(
                self.target_networks.parameters(), self.networks.parameters(), strict=True
            ):
                target.lerp_(parameter, tau)
            self.target_logit_mean.lerp_(self.logit_norm.running_mean, tau)


def main():
    torch.set_num_threads(int(sys.argv[2]) if sys.argv[2:] else 1)
    torch.manual_seed(0)
    settings = build_settings(json.loads(sys.argv[1]) if sys.argv[1:] else {})
    model = SingleProcessDqn(settings)
    env_count = settings.worlds.count
    capacity = settings.learning.memory // env_count * env_count
    replay_buffer = torch.zeros(capacity, sum(TRANSITION_SIZES))
    transition_count = 0
    envs = SimpleEnv(env_count)
    rng = np.random.default_rng(0)

    episode_return = 0
    start = time.perf_counter()
    for tick in range(settings.ticks):
        if tick % EPISODE_LENGTH == 0:
            envs.reset(np.arange(env_count), rng.integers(2**30, 2**31, env_count))
            episode_return = 0
        observations = torch.from_numpy(envs.get_observations()[0].vectors)
        actions = model.select_actions(observations, tick)
        rewards = envs.step([actions.numpy()])[0].rewards
        episode_return += rewards.mean()
        next_observations = torch.from_numpy(envs.get_observations()[0].vectors)

        write_index = transition_count % capacity
        replay_buffer[write_index : write_index + env_count] = torch.column_stack(
            [observations, next_observations, actions, torch.from_numpy(rewards)]
        )
        transition_count += env_count
        indices = torch.randint(min(transition_count, capacity), (settings.learning.batch,))
        model.update(replay_buffer[indices], tick)
    print(settings.ticks / (time.perf_counter() - start), episode_return)


if __name__ == "__main__":
    main()
