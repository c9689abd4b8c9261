"""The network of a critic, which has the full observation."""

from functools import partial

from torch import Tensor

from bitspeak_core.config.schema import Settings
from bitspeak_core.nn.networks import build_network
from bitspeak_core.nn.observation_encoder import ObservationEncoder
from bitspeak_core.training.device import get_device
from bitspeak_core.training.learner import Learner
from protos.agents_pb2 import View


def create_critic_learner(
    settings: Settings, vector_size: int, view: View, output_size: int, seed: int
) -> tuple[ObservationEncoder, Learner]:
    """Return the encoder of a critic's observations, and its learner with a target network."""
    encoder = ObservationEncoder(vector_size, view, get_device(settings.critic.device))
    build_module = partial(
        build_network,
        encoder.output_size,
        output_size,
        settings.critic,
        init=settings.learning.init,
        observation_encoder=encoder,
    )
    learner = Learner(build_module, seed, settings.critic, settings.learning, has_target=True)
    return encoder, learner


def compute_training_outputs(learner: Learner, features: Tensor) -> Tensor:
    """Return the critic's outputs with their graph, on the CPU, where its losses are computed."""
    with learner.training_pass():
        return learner.forward(features).cpu()
