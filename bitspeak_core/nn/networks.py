"""Network modules, and their construction from settings.

Checkpoints store weights under the modules' attribute names: `layers`, `stacks` and `query`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bitspeak_core.config.schema import AgentSettings, NetworkSettings, ObserverSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.nn.custom_network import build_custom_network
from bitspeak_core.nn.observation_encoder import ObservationEncoder
from bitspeak_core.nn.recurrent import RecurrentNetwork

ImageShapes = Sequence[tuple[int, int, int]]  # (height, width, channels)

MAX_WEIGHTS = 10**8
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor] | None] = {
    "silu": functional.silu,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "linear": None,
}


class Mlp(nn.Module):
    """A multilayer perceptron with a linear output layer.

    Args:
        layer_sizes: the input size, the hidden sizes and the output size.
        settings: `activation` has a name for each hidden layer, and its last one repeats.
            `layer_norm` adds a LayerNorm without weights before each activation.
        glorot_init: use Glorot-uniform weights and zero biases, rather than torch's defaults.
        output_bias: whether the output layer has a bias.
    """

    def __init__(
        self,
        layer_sizes: list[int],
        settings: NetworkSettings,
        glorot_init: bool,
        output_bias: bool,
    ) -> None:
        super().__init__()
        weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(layer_sizes))
        _check_weight_count(weight_count, setting="hidden")

        layers = [nn.Linear(fan_in, fan_out) for fan_in, fan_out in pairwise(layer_sizes)]
        if glorot_init:
            for layer in layers:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        if not output_bias:
            layers[-1].register_parameter("bias", None)
        self.layers = nn.ModuleList(layers)

        hidden_layer_count = len(layers) - 1
        activation_names = list(settings.activation)
        activation_names += activation_names[-1:] * hidden_layer_count
        self._activations = [ACTIVATIONS[name] for name in activation_names[:hidden_layer_count]]
        self._layer_norm = settings.layer_norm

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [batch, input_size] to [batch, output_size]."""
        features = inputs
        *hidden_layers, output_layer = self.layers
        for layer, activation in zip(hidden_layers, self._activations, strict=True):
            features = layer(features)
            if self._layer_norm:
                features = functional.layer_norm(features, features.shape[1:])
            if activation:
                features = activation(features)
        outputs: Tensor = output_layer(features)
        return outputs


class ImageEncoder(nn.Module):
    """A two-layer CNN for each image. The features before the images pass through unchanged.

    Args:
        input_size: the size of an input row, which ends with the flattened images.
        image_shapes: the shape of each image.
    """

    def __init__(self, input_size: int, image_shapes: ImageShapes) -> None:
        super().__init__()
        self._image_shapes = image_shapes
        pixel_counts = [math.prod(shape) for shape in image_shapes]
        self._split_sizes = [input_size - sum(pixel_counts), *pixel_counts]
        self.stacks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channel_count, 16, kernel_size=4, stride=3, padding=2),
                nn.ReLU(),
                nn.Conv2d(16, 16, kernel_size=3, stride=2, padding=1),
                nn.ReLU(),
                nn.Flatten(),
            )
            for _, _, channel_count in image_shapes
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [batch, input_size] to the vector features followed by each image's features."""
        vector_features, *flat_images = inputs.split(self._split_sizes, dim=1)
        features = [vector_features]
        for cnn, pixels, shape in zip(self.stacks, flat_images, self._image_shapes, strict=True):
            channels_first = pixels.unflatten(1, shape).permute(0, 3, 1, 2)
            features.append(cnn(channels_first))
        return torch.cat(features, dim=1)


class CandidateScorer(nn.Module):
    """Scores each candidate by a scaled dot product with a query computed from the message.

        logit[i] = key(candidate[i]) · query(message) / sqrt(key_size)

    The candidates' order therefore has no effect. key(x) is x, or concat(x, (x² − 1) / 4) if any
    feature is continuous, so that a logit can express the distance to a point.

    Args:
        input_size: the size of an input row, which ends with the candidates' features.
        observation_encoder: the encoder of the candidates.
        build_mlp: builds the query network from its input and output sizes.
    """

    def __init__(
        self,
        input_size: int,
        observation_encoder: ObservationEncoder,
        build_mlp: Callable[[int, int], Mlp],
    ) -> None:
        super().__init__()
        view_size = observation_encoder.output_size
        message_size = input_size - view_size
        self._split_sizes = [message_size, view_size]
        self._candidate_count = observation_encoder.candidate_count
        self._use_squares = observation_encoder.has_continuous_features
        key_size = view_size // self._candidate_count
        if self._use_squares:
            key_size *= 2
        self.query = build_mlp(message_size, key_size)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [batch, input_size] to [batch, candidate_count] logits."""
        messages, views = inputs.split(self._split_sizes, dim=1)
        keys = views.detach().unflatten(1, (self._candidate_count, -1))
        if self._use_squares:
            keys = torch.cat([keys, (keys.square() - 1) / 4], dim=2)
        dot_products: Tensor = (keys * self.query(messages)[:, None]).sum(2)
        return dot_products / math.sqrt(keys.shape[2])


def build_network(
    input_size: int,
    output_size: int,
    settings: NetworkSettings,
    init: str,
    observation_encoder: ObservationEncoder,
    hidden_size: int = 0,
    custom_factory: Callable[..., Any] | None = None,
) -> nn.Module:
    """Return a new network from [batch, input_size] to [batch, output_size].

    It is the user's module if `settings` names one, a `CandidateScorer` if the view holds
    candidates, and otherwise an `Mlp`, behind an `ImageEncoder` if there are images.

    Args:
        input_size: the size of an input row, which ends with the encoded observation.
        output_size: the number of logits or values.
        settings: the agent's or critic's section.
        init: `learning.init`, the weight initialization.
        observation_encoder: describes the observation's part of the input.
        hidden_size: if not 0, the network becomes the head of a `RecurrentNetwork` of this size.
        custom_factory: the class or function that `settings.network` names.
    """

    def build_mlp(mlp_input_size: int, mlp_output_size: int) -> Mlp:
        # Batch normalization cancels an output bias, which Adam would then move on rounding errors.
        uses_batch_norm = isinstance(settings, ObserverSettings) and settings.uses_batch_norm
        mlp = Mlp(
            [mlp_input_size, *settings.hidden, mlp_output_size],
            settings,
            glorot_init=init == "glorot",
            output_bias=not uses_batch_norm,
        )
        for parameter in mlp.layers[-1].parameters():
            parameter.data *= settings.start_scale
        return mlp

    def build_head(head_input_size: int) -> nn.Module:
        if isinstance(settings, AgentSettings) and custom_factory:
            return build_custom_network(
                settings.network, custom_factory, head_input_size, output_size
            )
        if observation_encoder.candidate_count:
            return CandidateScorer(head_input_size, observation_encoder, build_mlp)
        if not observation_encoder.image_shapes:
            return build_mlp(head_input_size, output_size)
        image_encoder = ImageEncoder(head_input_size, observation_encoder.image_shapes)
        feature_count = image_encoder(torch.zeros(1, head_input_size)).shape[1]
        return nn.Sequential(image_encoder, build_mlp(feature_count, output_size))

    _check_weight_count(input_size * hidden_size, setting="memory")
    head = build_head(hidden_size + input_size)
    return RecurrentNetwork(input_size, hidden_size, head) if hidden_size else head


def _check_weight_count(weight_count: int, setting: str) -> None:
    if weight_count > MAX_WEIGHTS:
        raise BadInput(
            f"a network must have at most {MAX_WEIGHTS:,} weights, got {weight_count:,}. "
            f"Reduce `{setting}`"
        )
