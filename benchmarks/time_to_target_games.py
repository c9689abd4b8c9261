"""Training time to 0.99 accuracy on held-out items, against single-process PyTorch loops.

The baseline has the best hyperparameters of a search for EGG: linear agents, Gumbel-softmax and
Adam with a learning rate of 0.1. It is a bare tensor loop, without EGG's trainer. Every method is
evaluated after each 10 updates, and the evaluations are not timed.
"""

import itertools
import time
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import bitspeak
from benchmarks.common import format_median_range, print_row
from benchmarks.games import (
    ITEM_SHAPE,
    RECONSTRUCTION_BITS,
    RECONSTRUCTION_SYMBOLS,
    REFERENTIAL,
    SEEDS,
    STANDARD_GAMES,
)
from orchestrator.evaluation.baselines import BaselineEvaluator
from orchestrator.processes.session import open_session
from orchestrator.runs.configuration import build_settings
from protos.control_pb2 import TrainRequest

TARGET_ACCURACY = 0.99
EVALUATION_INTERVAL = 10  # in updates
EVALUATION_EPISODE_COUNT = 2000
TIMEOUT_SECONDS = 10
ATTRIBUTE_COUNT = ITEM_SHAPE["attributes"]
VALUE_COUNT = ITEM_SHAPE["values"]
CANDIDATE_COUNT = 5
EMBEDDING_SIZE = 64
ITEMS = torch.tensor(list(itertools.product(range(VALUE_COUNT), repeat=ATTRIBUTE_COUNT)))
ONE_HOT_ITEMS = functional.one_hot(ITEMS).flatten(1).float()
FEATURE_COUNT = ONE_HOT_ITEMS.shape[1]
BASELINE_HYPERPARAMETERS = {
    RECONSTRUCTION_BITS: {"temperature": 1, "batch_size": 64},
    RECONSTRUCTION_SYMBOLS: {"temperature": 2, "batch_size": 128},
    REFERENTIAL: {"temperature": 0.5, "batch_size": 256, "hard": False},
}


class GumbelSoftmaxPair(nn.Module):
    """The baseline: a linear sender and receiver, trained through Gumbel-softmax."""

    max_updates = 10**9  # only TIMEOUT_SECONDS limits it

    def __init__(self, settings, temperature, batch_size, hard=True):
        super().__init__()
        self.space = settings.message_space
        self.temperature = temperature
        self.batch_size = batch_size
        self.hard = hard
        self.is_referential = settings.env == "referential"
        logit_count = self.space.length * self.space.vocab_size
        self.sender = nn.Linear(FEATURE_COUNT, logit_count)
        if self.is_referential:
            self.receiver = nn.Linear(logit_count, EMBEDDING_SIZE)
            self.embedding = nn.Linear(FEATURE_COUNT, EMBEDDING_SIZE)
        else:
            self.receiver = nn.Linear(logit_count, FEATURE_COUNT)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=0.1, fused=True)

    def forward(self, items):
        """Return [batch, candidates] logits, or [batch, features] in reconstruction.

        Args:
            items: [batch, candidates, features] one-hot items, the target first.
        """
        logits = self.sender(items[:, 0]).unflatten(1, (self.space.length, self.space.vocab_size))
        if self.training:
            message = functional.gumbel_softmax(logits, self.temperature, self.hard)
        else:
            message = functional.one_hot(logits.argmax(2), self.space.vocab_size).float()
        output = self.receiver(message.flatten(1))
        if self.is_referential:
            return (self.embedding(items) * output[:, None]).sum(2)
        return output

    def step(self):
        self.optimizer.step()


class SingleProcessPair(nn.Module):
    """bitspeak's preset, with no gRPC, replay buffer or log."""

    def __init__(self, settings):
        super().__init__()
        self.space = settings.message_space
        self.sharpness = settings.observer.sharpness
        self.noise_scale = settings.observer.noise
        self.max_updates = settings.ticks
        self.batch_size = settings.learning.batch
        self.is_referential = settings.env == "referential"
        self.sender = nn.Linear(FEATURE_COUNT, self.space.logit_count)
        self.receiver = nn.Linear(self.space.logit_count, FEATURE_COUNT)
        agents = [(self.sender, settings.observer), (self.receiver, settings.explorer)]
        parameter_groups = [
            {
                "params": network.parameters(),
                "lr": settings.learning.rate * agent_settings.rate_scale,
                "weight_decay": agent_settings.weight_decay,
            }
            for network, agent_settings in agents
        ]
        self.optimizer = torch.optim.AdamW(
            parameter_groups, betas=(settings.learning.momentum, 0.999), fused=True
        )
        self.scheduler = torch.optim.lr_scheduler.PolynomialLR(
            self.optimizer, total_iters=self.max_updates, power=2
        )

    def forward(self, items):
        """Return logits, with the shapes of `GumbelSoftmaxPair.forward`."""
        items = items * VALUE_COUNT**0.5
        logits = self.sender(items[:, 0]).unflatten(1, self.space.shape)
        if self.space.is_bits:
            # Drawn in evaluation too: the published figures used this random sequence.
            logistic_noise = torch.rand_like(logits).logit(1e-7)
            if self.training:
                logits = logits + self.noise_scale * logistic_noise
            soft_bits = (self.sharpness * logits).sigmoid()
            message = 2 * ((logits > 0) + (soft_bits - soft_bits.detach())) - 1
        elif self.training:
            temperature = 1 / (self.sharpness * self.noise_scale)
            message = functional.gumbel_softmax(logits / self.noise_scale, temperature, hard=True)
        else:
            message = functional.one_hot(logits.argmax(2), self.space.vocab_size).float()
        output = self.receiver(message.flatten(1))
        if self.is_referential:
            return (items * output[:, None]).sum(2) / FEATURE_COUNT**0.5
        return output

    def step(self):
        self.optimizer.step()
        self.scheduler.step()


def run_batch(pair, item_indices, batch_size):
    """Sample items from `item_indices`, and return logits (classes on axis 1) and labels."""
    candidate_count = CANDIDATE_COUNT if pair.is_referential else 1
    indices = item_indices[torch.randint(len(item_indices), (batch_size, candidate_count))]
    logits = pair(ONE_HOT_ITEMS[indices])
    if pair.is_referential:
        # The target goes last, so that argmax does not count a tie as correct.
        return logits.flip(1), torch.full((batch_size,), CANDIDATE_COUNT - 1)
    return logits.unflatten(1, (ATTRIBUTE_COUNT, VALUE_COUNT)).mT, ITEMS[indices[:, 0]]


def time_single_process(create_pair, seed):
    """Return the seconds of training until TARGET_ACCURACY, or infinity if it is not reached."""
    torch.manual_seed(seed)
    held_out_indices, train_indices = torch.randperm(len(ITEMS)).tensor_split([len(ITEMS) // 10])
    pair = create_pair()
    seconds = 0.0
    for _ in range(0, pair.max_updates, EVALUATION_INTERVAL):
        start = time.perf_counter()
        for _ in range(EVALUATION_INTERVAL):
            pair.optimizer.zero_grad()
            logits, labels = run_batch(pair.train(), train_indices, pair.batch_size)
            functional.cross_entropy(logits, labels).backward()
            pair.step()
        seconds += time.perf_counter() - start
        with torch.no_grad():
            logits, labels = run_batch(pair.eval(), held_out_indices, EVALUATION_EPISODE_COUNT)
        is_correct = (logits.argmax(1) == labels).view(EVALUATION_EPISODE_COUNT, -1).all(1)
        if is_correct.float().mean() >= TARGET_ACCURACY:
            return seconds
        if seconds > TIMEOUT_SECONDS:
            break
    return np.inf


def time_bitspeak(services, overrides, seed):
    """Return the seconds of training until TARGET_ACCURACY, or infinity if it is not reached."""
    settings = build_settings(overrides | {"seed": seed})
    seconds = 0.0
    with open_session(services, settings) as session:
        for tick in range(EVALUATION_INTERVAL, settings.ticks + 1, EVALUATION_INTERVAL):
            start = time.perf_counter()
            request = TrainRequest(until_tick=tick, seconds=TIMEOUT_SECONDS)
            session.train(request, while_waiting=lambda: None)
            seconds += time.perf_counter() - start
            evaluator = BaselineEvaluator(session, EVALUATION_EPISODE_COUNT, held_out=True)
            if evaluator.run_episodes()["agent"].mean_return >= TARGET_ACCURACY:
                return seconds
    return np.inf


def main():
    torch.set_num_threads(1)  # more threads are slower on networks this small
    with bitspeak.Services() as services:
        for label, hyperparameters in BASELINE_HYPERPARAMETERS.items():
            overrides = STANDARD_GAMES[label]
            settings = build_settings(overrides)
            methods = [
                partial(time_bitspeak, services, overrides),
                partial(time_single_process, partial(SingleProcessPair, settings)),
                partial(
                    time_single_process, partial(GumbelSoftmaxPair, settings, **hyperparameters)
                ),
            ]
            seconds = np.transpose([[method(seed) for method in methods] for seed in SEEDS])
            cells = [format_median_range(times).replace("inf", "never") for times in seconds]
            bitspeak_median, _, baseline_median = np.median(seconds, axis=1)
            print_row(label, *cells, f"{baseline_median / bitspeak_median:.1f}")


if __name__ == "__main__":
    main()
