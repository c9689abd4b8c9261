"""A module with its optimizer, its device and, if an algorithm reads one, its target network."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bitspeak_core.config.schema import AgentSettings, LearningSettings, NetworkSettings
from bitspeak_core.errors import BadInput
from bitspeak_core.plugins.loading import add_error_context
from bitspeak_core.run_directory.migrations import migrate_learner_state
from bitspeak_core.seeding import derive_seed
from bitspeak_core.training import module_state, optimizers
from bitspeak_core.training.device import get_device
from bitspeak_core.training.global_rng import use_global_rngs
from bitspeak_core.training.serialization import StateDict
from protos.agents_pb2 import Restored, Update


class Learner:
    """Trains a module as a plain PyTorch loop does, and saves all that an exact resume needs.

        with learner.training_pass():
            loss = compute_loss(learner.forward(inputs))
        learner.backward(loss)
        learner.step(update)

    Args:
        build_module: returns a new module. It is called with the global generators seeded.
        seed: determines the initial weights, and any random draws of a user's module or loss.
        settings: the network's section, with its device and its optimizer's options.
        learning: selects the optimizer.
        has_target: whether to keep a target network.
        frozen: whether to keep the module in eval mode, with its weights and buffers unchanged.

    Attributes:
        module: the online network.
        target_module: the target network, or None.
        pending_update: an update for the current gradients that `step` has not yet applied.
    """

    def __init__(
        self,
        build_module: Callable[[], nn.Module],
        seed: int,
        settings: NetworkSettings,
        learning: LearningSettings,
        has_target: bool = False,
        frozen: bool = False,
    ) -> None:
        self.device = get_device(settings.device)
        self.pending_update: Update | None = None
        self._build_module = build_module
        self._seed = seed
        self._settings = settings
        self._learning = learning
        self._has_target = has_target
        self._frozen = frozen
        self._pass_count = 0
        self._custom_network = ""
        self._runs_user_code = False
        if isinstance(settings, AgentSettings):
            self._custom_network = settings.network
            self._runs_user_code = bool(settings.network or settings.loss)
        self._create_modules(seed)

    def _create_modules(self, initialization_seed: int) -> None:
        self._initialization_seed = initialization_seed
        self.module = self._create_module()
        self._parameters = {
            name: parameter
            for name, parameter in self.module.named_parameters()
            if parameter.requires_grad
        }
        # It is built again, since `copy.deepcopy` fails on some modules and shares parts of others.
        self.target_module = self._create_module() if self._has_target else None
        self._target_pairs = []
        if self.target_module is not None:
            module_state.load_arrays(self.target_module, module_state.get_arrays(self.module))
            target_parameters = dict(self.target_module.named_parameters())
            self._target_pairs = [
                (target_parameters[name], parameter) for name, parameter in self._parameters.items()
            ]
        self._has_buffers = any(True for _ in self.module.buffers())
        self.__dict__.pop("optimizer", None)

    def _create_module(self) -> nn.Module:
        with use_global_rngs(self._initialization_seed):
            return self._build_module().to(self.device).eval()

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """It is created on first use, since that imports modules that an evaluation never needs."""
        return optimizers.create_optimizer(self._parameters, self._settings, self._learning)

    @property
    def weight_count(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())

    @property
    def is_trainable(self) -> bool:
        return bool(self._parameters) and not self._frozen

    def predict(self, inputs: Tensor, *arguments: Any, use_target: bool = False) -> Tensor:
        """Return the outputs in eval mode, with no gradient. No state changes."""
        module = self.target_module if use_target else self.module
        if module is None:
            raise BadInput("this agent has no target network, since hello.without_target was set")
        if module.training:
            module.eval()
        rng_scope: AbstractContextManager[None] = nullcontext()
        if self._custom_network:
            # The seed depends on the inputs, and not on how many evaluations came before.
            checksum = zlib.crc32(inputs.detach().cpu().contiguous().numpy().data)
            rng_scope = use_global_rngs(derive_seed(self._seed, "predict", checksum), self.device)
        with torch.no_grad(), rng_scope:
            return self._call_module(module, inputs, arguments)

    @contextmanager
    def training_pass(self, lagged: bool = False) -> Iterator[None]:
        """Return a context for `forward` and the losses, in which the module is in train mode.

        Args:
            lagged: whether an optimizer step may come before this pass's `backward`. Autograd
                then keeps a copy of the weights, so the gradient is that of the weights used.
        """
        self._set_train_mode()
        with ExitStack() as stack:
            if self._runs_user_code:
                self._pass_count += 1
                seed = derive_seed(self._seed, "train", self._pass_count)
                stack.enter_context(use_global_rngs(seed, self.device))
            if lagged and self.is_trainable:
                stack.enter_context(module_state.copy_saved_weights(self.module))
            yield

    def _set_train_mode(self) -> None:
        if not (self._frozen or self.module.training):
            self.module.train()

    def forward(self, inputs: Tensor, *arguments: Any) -> Tensor:
        """Return the online network's outputs with their graph, inside `training_pass`."""
        return self._call_module(self.module, inputs, arguments)

    def _call_module(self, module: nn.Module, inputs: Tensor, arguments: Sequence[Any]) -> Tensor:
        with ExitStack() as stack:
            if self._custom_network:
                stack.enter_context(add_error_context(self._custom_network))
            if self._settings.precision == "bfloat16":
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16))
            outputs: Tensor = module(inputs, *arguments)
        return outputs.float()

    def backward(self, loss: Tensor, *inputs: Tensor) -> list[Tensor]:
        """Add the gradient of `loss` to each parameter's, and return that of each of `inputs`."""
        leaves = [*inputs, *self._parameters.values()] if self.is_trainable else list(inputs)
        if leaves and loss.requires_grad:
            self._set_train_mode()  # activation checkpointing repeats the forward pass
            loss.backward(inputs=leaves)
        return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in inputs]

    def step(self, update: Update) -> None:
        """Clip and apply the gradients, clear them, and update the target network.

        Args:
            update: `learning_rate`, and `target_mix`, the coefficient of the Polyak average.
        """
        _validate_update(update)
        if not self.is_trainable:
            return
        if self._settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = update.learning_rate * group["rate_scale"]
        self.optimizer.step()
        for parameter in self._parameters.values():
            parameter.grad = None
        if self.target_module is not None and update.target_mix:
            self._update_target(self.target_module, update.target_mix)

    @torch.no_grad()
    def _update_target(self, target_module: nn.Module, target_mix: float) -> None:
        for target_parameter, parameter in self._target_pairs:
            target_parameter.lerp_(parameter, target_mix)
        if self._has_buffers:
            module_state.copy_buffers(self.module, target_module)

    def apply_pending_update(self) -> Update | None:
        """Take the step of `pending_update` if there is one, and return that update."""
        update = self.pending_update
        self.pending_update = None
        if update is not None:
            self.step(update)
        return update

    def state_dict(self) -> StateDict:
        """Return the networks, the optimizer's state, the random state and any pending update."""
        state: StateDict = {
            "weights": module_state.get_arrays(self.module),
            "optimizer": {},
            "initialization_seed": self._initialization_seed,
            "seed": self._seed,
            "pass_count": self._pass_count,
        }
        if "optimizer" in self.__dict__:
            state["optimizer"] = optimizers.get_arrays(self.optimizer, self._parameters)
        if self.target_module is not None:
            state["target"] = module_state.get_arrays(self.target_module)
        if self.pending_update is not None:
            state["pending_update"] = {
                "learning_rate": self.pending_update.learning_rate,
                "target_mix": self.pending_update.target_mix,
                "gradients": {
                    name: parameter.grad.cpu().numpy()
                    for name, parameter in self._parameters.items()
                    if parameter.grad is not None
                },
            }
        return state

    def load_state_dict(self, state: StateDict, weights_only: bool) -> Restored:
        """Load `state`, and return the names of the weights that were and were not loaded.

        Args:
            state: from `state_dict`, of this or an earlier release.
            weights_only: load only the layers whose shapes match, into both networks. Otherwise
                load everything, which must match.
        """
        shapes = {name: tuple(parameter.shape) for name, parameter in self._parameters.items()}
        migrate_learner_state(state, shapes, weights_only)
        loaded, mismatched_names = module_state.match_arrays(self.module, state["weights"])
        if mismatched_names and not weights_only:
            raise ValueError(f"{', '.join(mismatched_names)} are missing or have other shapes")

        saved_seed = state.get("initialization_seed", self._initialization_seed)
        if self._custom_network and not mismatched_names:
            # A module may hold random tensors that its `state_dict` omits.
            self._create_modules(saved_seed)
        module_state.load_arrays(self.module, loaded)
        if self.target_module is not None:
            online_arrays = module_state.get_arrays(self.module)
            target_arrays = online_arrays if weights_only else state.get("target", online_arrays)
            module_state.load_arrays(self.target_module, target_arrays)

        self.module.zero_grad()
        self.pending_update = None
        if not weights_only:
            self._load_training_state(state)
        return Restored(carried=loaded, fresh=mismatched_names)

    def _load_training_state(self, state: StateDict) -> None:
        # A population member that replaced another has other seeds than this stream began with.
        self._seed = state.get("seed", self._seed)
        self._initialization_seed = state.get("initialization_seed", self._initialization_seed)
        self._pass_count = int(state["pass_count"])
        if self.is_trainable:
            optimizers.load_arrays(self.optimizer, self._parameters, state["optimizer"])
        pending = state.get("pending_update")
        if pending:
            self.pending_update = Update(
                learning_rate=pending["learning_rate"], target_mix=pending["target_mix"]
            )
            for name, gradient in pending["gradients"].items():
                parameter = self._parameters[name]
                parameter.grad = module_state.to_tensor_like(gradient, parameter)


def _validate_update(update: Update) -> None:
    if not 0 <= update.learning_rate < math.inf:
        raise BadInput(
            f"update.learning_rate must be finite and at least 0, got {update.learning_rate}"
        )
    if not 0 <= update.target_mix <= 1:
        raise BadInput(f"update.target_mix must be from 0 to 1, got {update.target_mix}")
