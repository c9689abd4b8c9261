"""Training over gRPC gives the same weights as one autograd graph in a single process."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional

from bitspeak_core.run_directory.layout import AGENT_ROLES, RunDirectory
from protos.message_space import MessageSpace
from tests.conftest import CUSTOM_NETWORKS_FILE, PROXIED_RUN_BITS, SHORT_CARTPOLE
from tests.fixtures.custom_networks import make_spectral_batch_norm
from tests.helpers.commands import load_tensors, read_log
from tests.helpers.recording_proxy import decode_floats, decode_messages

OBSERVATION_SIZE = 4  # In both `simple` and CartPole.
# A logit this close to 0 can change sign through rounding, so its bit is not compared.
LOGIT_MARGIN = 1e-3
IS_UNMASKED = torch.arange(PROXIED_RUN_BITS) >= 2  # Under the fault mask:0-1.


class ReferenceMlp(torch.nn.Module):
    """An MLP in plain PyTorch, with the weights of a run's first checkpoint.

    Args:
        run: the run directory.
        component: "observer", "explorer" or "critic".
        activations: one name for each hidden layer. The last one applies to any further layers.
        layer_norm: whether to normalize each hidden layer before its activation.
    """

    def __init__(self, run, component, activations=(), layer_norm=False):
        super().__init__()
        tensors = load_tensors(run, f"{component}.0", 0)
        self.layers = torch.nn.ModuleList()
        while (prefix := f"weights/layers.{len(self.layers)}") + ".weight" in tensors:
            output_size, input_size = tensors[f"{prefix}.weight"].shape
            has_bias = f"{prefix}.bias" in tensors
            self.layers.append(torch.nn.Linear(input_size, output_size, bias=has_bias))
        self.load_state_dict(
            {name: torch.tensor(tensors[f"weights/{name}"]) for name in self.state_dict()}
        )
        self.activations = activations
        self.layer_norm = layer_norm

    def forward(self, values):
        for index, layer in enumerate(self.layers[:-1]):
            values = layer(values)
            if self.layer_norm:
                values = functional.layer_norm(values, values.shape[1:])
            activation = self.activations[min(index, len(self.activations) - 1)]
            if activation != "linear":
                values = getattr(functional, activation)(values)
        return self.layers[-1](values)


def select_field(messages, name):
    """Return the field `name` of each protobuf message in which it is set."""
    return [getattr(message, name) for message in messages if message.HasField(name)]


def decode_tensor(data, width):
    return torch.tensor(decode_floats(data, width))


def decode_bits(data):
    return torch.tensor(decode_messages(data)[:, :PROXIED_RUN_BITS]).float()


def make_noise_generator(recording):
    """Return a generator in the initial state of the Observer's."""
    return np.random.default_rng(recording.observer.frames[0].hello.seed)


def sample_logistic_noise(rng, shape):
    return torch.tensor(rng.random(shape, np.float32)).logit(1e-7)


def sample_gumbel_noise(rng, shape):
    uniform = torch.tensor(rng.random(shape, np.float32))
    return -(-uniform.log()).log()


def assert_bits_match_logits(bits, logits):
    assert ((logits > 0) == bits)[logits.abs() > LOGIT_MARGIN].all()


def assert_same_weights(run, networks, tolerance=5e-5):
    """Assert that every weight of `run` has changed, and ends equal to that in `networks`."""
    for component, network in networks.items():
        initial_tensors = load_tensors(run, f"{component}.0", 0)
        final_tensors = load_tensors(run, f"{component}.0", -1)
        for name, expected in network.state_dict().items():
            key = f"weights/{name}"
            assert np.abs(final_tensors[key] - initial_tensors[key]).max() > 1e-3
            np.testing.assert_allclose(final_tensors[key], expected, rtol=0, atol=tolerance)


class ReferenceDqn:
    """Repeats a recorded run's DQN updates, with one graph from observation to loss."""

    def __init__(self, recording):
        self.settings = RunDirectory(recording.run).read_settings()
        components = list(AGENT_ROLES)
        if self.settings.critic.enabled:
            components.append("critic")
        self.networks = {
            name: ReferenceMlp(recording.run, name, getattr(self.settings, name).activation)
            for name in components
        }
        self.target_networks = deepcopy(self.networks)
        optimizer_classes = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
        optimizer_class = optimizer_classes[self.settings.learning.optimiser]
        self.optimizers = {
            name: optimizer_class(network.parameters(), lr=1)
            for name, network in self.networks.items()
        }
        self.batch_norm = torch.nn.BatchNorm1d(PROXIED_RUN_BITS, affine=False)
        self.target_logit_mean = torch.zeros(PROXIED_RUN_BITS)
        self.rng = make_noise_generator(recording)
        self.log_rows = {
            (row.observation.tobytes(), row.action): row
            for row in read_log(recording.run).itertuples()
        }
        self.pending_observer_updates = []

    def train_on_batch(self, observer_batch, observer_reply, explorer_batch):
        """Apply one update, given the `learn` fields of the recorded requests and reply."""
        bits = self._compute_received_bits(observer_batch, observer_reply, explorer_batch)
        loss = self._compute_loss(bits, observer_batch, explorer_batch)
        for network in self.networks.values():
            network.zero_grad()
        loss.backward()
        gradients = {
            name: [weight.grad for weight in network.parameters()]
            for name, network in self.networks.items()
        }

        self.pending_observer_updates.append((gradients.pop("observer"), explorer_batch.update))
        if len(self.pending_observer_updates) > self.settings.learning.lag:
            observer_gradients, update = self.pending_observer_updates.pop(0)
            self._apply_gradients("observer", observer_gradients, update)
            self.target_logit_mean.lerp_(self.batch_norm.running_mean, update.target_mix)
        for component, component_gradients in gradients.items():
            self._apply_gradients(component, component_gradients, explorer_batch.update)

    def _compute_received_bits(self, observer_batch, observer_reply, explorer_batch):
        """Return the [batch, bits] received messages, with a straight-through gradient."""
        settings = self.settings.observer
        observations = decode_tensor(observer_batch.observations, OBSERVATION_SIZE)
        logits = self.networks["observer"](observations)
        if settings.normalise:
            logits = self.batch_norm(logits)
        if settings.noise:
            logits = logits + settings.noise * sample_logistic_noise(self.rng, logits.shape)
        sent = decode_bits(observer_reply.messages)
        assert_bits_match_logits(sent, logits)

        next_observations = decode_tensor(observer_batch.next_observations, OBSERVATION_SIZE)
        next_logits = self.target_networks["observer"](next_observations) - self.target_logit_mean
        assert_bits_match_logits(decode_bits(observer_reply.next_messages), next_logits)

        soft_bits = (logits * settings.sharpness).sigmoid()
        bits = sent + (soft_bits - soft_bits.detach())
        if self.settings.fault:  # A flip, then mask:0-1.
            flipped = (sent != decode_bits(explorer_batch.messages)).float()
            bits = (bits + flipped - 2 * bits * flipped) * IS_UNMASKED
        return bits

    def _compute_q_values(self, network, bits):
        q_values = network(2 * bits - 1 if self.settings.explorer.signed else bits)
        if self.settings.explorer.centre:
            return q_values - q_values.mean(1, keepdim=True)
        return q_values

    def _compute_loss(self, bits, observer_batch, explorer_batch):
        learning = self.settings.learning
        observations = decode_tensor(observer_batch.observations, OBSERVATION_SIZE)
        next_observations = decode_tensor(observer_batch.next_observations, OBSERVATION_SIZE)
        actions = np.frombuffer(explorer_batch.actions, "<i4").astype(int)
        # The Explorer's rewards are already shaped by the critic, so the log supplies the raw ones.
        rows = [
            self.log_rows[observation.tobytes(), action]
            for observation, action in zip(observations.numpy(), actions, strict=True)
        ]
        rewards = torch.tensor([row.reward for row in rows]).float()
        discounts = learning.discount * torch.tensor([not row.terminated for row in rows])

        q_values = self._compute_q_values(self.networks["explorer"], bits)
        predictions = q_values[np.arange(len(bits)), actions]
        next_bits = decode_bits(explorer_batch.next_messages)
        next_values = self._compute_q_values(self.target_networks["explorer"], next_bits).amax(1)

        scale_loss = 0
        if self.settings.critic.enabled:
            state_values, *raw_scales = self.networks["critic"](observations).T
            next_state_values = self.target_networks["critic"](next_observations)[:, 0]
            rewards = (rewards + discounts * next_state_values - state_values).detach()
            predictions = predictions + state_values - state_values.detach()
            if self.settings.critic.normalise:
                scales = functional.softplus(raw_scales[0]) + self.settings.critic.least_scale
                rewards = rewards.clamp(-6 * scales, 6 * scales).detach()
                scale_loss = (rewards.abs() / scales + scales.log()).mean() / 4
                rewards = rewards / scales

        targets = (rewards + discounts * next_values).detach()
        if learning.loss == "mse":
            td_loss = functional.mse_loss(predictions, targets)
        else:
            td_loss = functional.smooth_l1_loss(predictions, targets, beta=learning.beta)
        if learning.loss_per_action:
            td_loss = td_loss / q_values.shape[1]
        return td_loss + scale_loss

    def _apply_gradients(self, component, gradients, update):
        """Step the optimizer and the target network. `update` has the Explorer's learning rate."""
        weights = list(self.networks[component].parameters())
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        learning_rate = update.learning_rate / self.settings.explorer.rate_scale
        if component != "critic":
            learning_rate *= getattr(self.settings, component).rate_scale
        self.optimizers[component].param_groups[0]["lr"] = learning_rate
        self.optimizers[component].step()
        target_weights = self.target_networks[component].parameters()
        for target_weight, weight in zip(target_weights, weights, strict=True):
            target_weight.data.lerp_(weight.data, update.target_mix)


@pytest.mark.parametrize(
    "settings",
    [
        {"learning.lag": 0, "learning.rate": 0.01},
        {"explorer.hidden": [16], "learning.loss": "smooth_l1", "learning.rate": 0.01},
        # Under faults some gradients are almost 0, and Adam would magnify their rounding errors.
        {"fault": "flip:0.1+mask:0-1", "critic.normalise": False, "learning.optimiser": "sgd"},
        {"preset": "paper", "ticks": 300, "worlds.count": 1},
        SHORT_CARTPOLE | {"learning.method": "dqn", "learning.rate": 0.002},
    ],
    ids=["no lag", "lag", "faults", "paper", "terminations and truncations"],
)
def test_dqn_over_grpc_matches_single_process_autograd(train_with_proxies, settings):
    recording = train_with_proxies(settings | {"worlds.scale": False})
    observer_batches = select_field(recording.observer.frames, "learn")
    observer_replies = select_field(recording.observer.replies, "learn")
    explorer_batches = select_field(recording.explorer.frames, "learn")
    assert len(observer_batches) >= 59

    reference = ReferenceDqn(recording)
    for batch in zip(observer_batches, observer_replies, explorer_batches, strict=True):
        reference.train_on_batch(*batch)
    assert_same_weights(recording.run, reference.networks)


def test_distillation_over_grpc_matches_single_process_autograd(train_with_proxies):
    # The low learning rate limits the growth of rounding errors.
    overrides = {"learning.lag": 0, "learning.rate": 0.001, "fault": "mask:0-1"}
    recording = train_with_proxies(SHORT_CARTPOLE | overrides)
    settings = RunDirectory(recording.run).read_settings()
    observer_batches = select_field(recording.observer.frames, "learn")
    target_batches = select_field(recording.explorer.frames, "follow")
    assert len(target_batches) >= 59

    networks = {
        role: ReferenceMlp(recording.run, role, ["relu"], layer_norm=True) for role in AGENT_ROLES
    }
    optimizer = torch.optim.Adam([{"params": networks[role].parameters()} for role in AGENT_ROLES])
    batch_norm = torch.nn.BatchNorm1d(PROXIED_RUN_BITS, affine=False)
    rng = make_noise_generator(recording)
    for batch, targets in zip(observer_batches, target_batches, strict=True):
        observations = decode_tensor(batch.observations, OBSERVATION_SIZE)
        logits = batch_norm(networks["observer"](observations))
        logits = logits + settings.observer.noise * sample_logistic_noise(rng, logits.shape)
        received = decode_bits(targets.messages)
        assert ((logits > 0) * IS_UNMASKED == received)[logits.abs() > LOGIT_MARGIN].all()

        soft_bits = logits.sigmoid() * IS_UNMASKED
        action_logits = networks["explorer"](2 * (received + soft_bits - soft_bits.detach()) - 1)
        optimizer.zero_grad()
        functional.cross_entropy(action_logits, decode_tensor(targets.chances, 2)).backward()
        for group, role in zip(optimizer.param_groups, AGENT_ROLES, strict=True):
            relative_rate = getattr(settings, role).rate_scale / settings.explorer.rate_scale
            group["lr"] = targets.update.learning_rate * relative_rate
        optimizer.step()
    assert_same_weights(recording.run, networks, tolerance=2e-4)


@pytest.mark.parametrize("estimator", ["straight_through", "reinforce"])
def test_supervised_symbols_over_grpc_match_single_process_autograd(train_with_proxies, estimator):
    message_length = 3
    symbol_count = 5
    attribute_count = 2
    value_count = 8
    overrides = {
        "env": "reconstruction",
        "fault": "mask:0",
        "observer.estimator": estimator,
        "observer.entropy": 0.1,
        "observer.noise": 1.0,
        "observer.normalise": False,
        "learning.lag": 0,
        "learning.rate": 0.003,
        "learning.momentum": 0.5,
    }
    recording = train_with_proxies(overrides, symbols=symbol_count, length=message_length)
    assert all(len(reply.learn.messages) in (0, 32) for reply in recording.observer.replies)
    settings = RunDirectory(recording.run).read_settings()
    observer_batches = select_field(recording.observer.frames, "learn")
    feedbacks = select_field(recording.observer.frames, "feedback")
    target_batches = select_field(recording.explorer.frames, "follow")
    assert len(target_batches) == 59

    networks = {role: ReferenceMlp(recording.run, role) for role in AGENT_ROLES}
    parameter_groups = [
        {"params": network.parameters(), "weight_decay": getattr(settings, role).weight_decay}
        for role, network in networks.items()
    ]
    optimizer = torch.optim.AdamW(parameter_groups, betas=(0.5, 0.999))
    observer_group, explorer_group = optimizer.param_groups
    rng = make_noise_generator(recording)
    message_space = MessageSpace(message_length, symbol_count)
    is_unmasked = torch.arange(message_length) > 0
    for batch, feedback, targets in zip(observer_batches, feedbacks, target_batches, strict=True):
        items = decode_tensor(batch.observations, attribute_count).long()
        inputs = functional.one_hot(items, value_count).flatten(1) * value_count**0.5
        logits = networks["observer"](inputs).view(-1, message_length, symbol_count)
        noisy_logits = logits + sample_gumbel_noise(rng, logits.shape)
        sent = noisy_logits.argmax(2)
        received = sent * is_unmasked
        assert received.tolist() == message_space.unpack_messages(targets.messages, "test").tolist()

        one_hot_symbols = functional.one_hot(received, symbol_count).float()
        if estimator == "straight_through":
            soft_symbols = (settings.observer.sharpness * noisy_logits).softmax(2)
            soft_symbols = soft_symbols * is_unmasked[:, None]
            one_hot_symbols = one_hot_symbols + (soft_symbols - soft_symbols.detach())
        outputs = networks["explorer"](one_hot_symbols.flatten(1))
        attribute_logits = outputs.view(-1, attribute_count, value_count).mT
        losses = functional.cross_entropy(attribute_logits, items, reduction="none").sum(1)

        distribution = torch.distributions.Categorical(logits=logits)
        entropy = distribution.entropy().sum(1).mean()
        loss = losses.mean() - feedback.update.entropy_bonus * entropy
        if estimator == "reinforce":
            leave_one_out_baseline = (losses.sum() - losses) / (len(losses) - 1)
            log_probs = distribution.log_prob(sent).sum(1)
            loss = loss + ((losses - leave_one_out_baseline).detach() * log_probs).mean()

        optimizer.zero_grad()
        loss.backward()
        observer_group["lr"] = feedback.update.learning_rate
        explorer_group["lr"] = targets.update.learning_rate
        optimizer.step()
    assert_same_weights(recording.run, networks)


def test_batch_norm_and_spectral_norm_over_grpc_match_plain_loop(train_with_proxies):
    spec = f"{CUSTOM_NETWORKS_FILE}:make_spectral_batch_norm"
    overrides = {"observer.network": spec, "explorer.network": spec, "observer.normalise": False}
    recording = train_with_proxies({"env": "reconstruction"} | overrides)
    settings = RunDirectory(recording.run).read_settings()
    value_count = 8
    networks = {
        "observer": make_spectral_batch_norm(2 * value_count, PROXIED_RUN_BITS),
        "explorer": make_spectral_batch_norm(PROXIED_RUN_BITS, 2 * value_count),
    }
    for role, network in networks.items():
        tensors = load_tensors(recording.run, f"{role}.0", 0)
        network.load_state_dict(
            {name: torch.tensor(tensors[f"weights/{name}"]) for name in network.state_dict()}
        )
    parameter_groups = [
        {"params": network.parameters(), "weight_decay": getattr(settings, role).weight_decay}
        for role, network in networks.items()
    ]
    optimizer = torch.optim.AdamW(parameter_groups, betas=(settings.learning.momentum, 0.999))

    rng = make_noise_generator(recording)
    observer_batches = select_field(recording.observer.frames, "learn")
    target_batches = select_field(recording.explorer.frames, "follow")
    for batch, targets in zip(observer_batches, target_batches, strict=True):
        items = decode_tensor(batch.observations, 2).long()
        inputs = functional.one_hot(items, value_count).flatten(1) * value_count**0.5
        logits = networks["observer"](inputs)
        logits = logits + settings.observer.noise * sample_logistic_noise(rng, logits.shape)
        sent = decode_bits(targets.messages)
        assert_bits_match_logits(sent, logits)
        soft_bits = (settings.observer.sharpness * logits).sigmoid()
        outputs = networks["explorer"](2 * (sent + (soft_bits - soft_bits.detach())) - 1)
        optimizer.zero_grad()
        (2 * functional.cross_entropy(outputs.view(-1, value_count), items.flatten())).backward()
        for group in optimizer.param_groups:
            group["lr"] = targets.update.learning_rate
        optimizer.step()
    # Adam amplifies rounding errors in the directions that normalization cancels.
    assert_same_weights(recording.run, networks, tolerance=5e-4)
