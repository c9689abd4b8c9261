"""A GRU in front of an agent's network. The environment server stores its hidden states."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bitspeak_core.errors import BadInput
from protos.agents_pb2 import Context
from protos.packing import unpack_flags, unpack_floats

GATE_WEIGHT_SCALE = 0.1
UPDATE_GATE_BIAS = -3
RECURRENT_WEIGHT_GAIN = 1.8


@dataclass
class RecurrentState:
    """The state of a batch of sequences. A forward pass replaces `hidden_state` by the next."""

    hidden_state: Tensor  # [batch, hidden_size]
    continuation_mask: Tensor  # [time × batch, 1], False where an episode starts


def unpack_recurrent_state(
    context: Context,
    hidden_size: int,
    row_count: int,
    device: torch.device,
    hidden_state: Tensor | None = None,
) -> RecurrentState:
    """Return the initial recurrent state of a request.

    Args:
        context: `memory` holds the hidden states, and `fresh` flags the episode starts.
        hidden_size: the size of one hidden state.
        row_count: time × batch.
        device: the device of the returned tensors.
        hidden_state: [batch, hidden_size], used in place of `context.memory` if it is given.
    """
    if hidden_state is None:
        hidden_state = torch.from_numpy(unpack_floats(context.memory, hidden_size, "memory"))
    batch_size = len(hidden_state)
    leftover_rows = row_count % batch_size if batch_size else row_count
    if leftover_rows:
        raise BadInput(
            f"the number of rows must be a multiple of the {batch_size} hidden states in "
            f"context.memory, got {row_count}"
        )
    if context.fresh:
        episode_starts = unpack_flags(context.fresh, 1, "fresh", row_count)
    else:
        episode_starts = np.zeros((row_count, 1), bool)
    return RecurrentState(hidden_state.to(device), torch.from_numpy(~episode_starts).to(device))


class RecurrentNetwork(nn.Module):
    """A GRU with a skip connection to a feed-forward head.

    With m the continuation mask:

        h[t] = GRU(relu(embedding(x[t])), m[t] · h[t − 1])
        y[t] = head(concat(h[t], x[t]))

    Args:
        input_size: the size of x.
        hidden_size: the size of h.
        head: a module with hidden_size + input_size inputs.
    """

    def __init__(self, input_size: int, hidden_size: int, head: nn.Module) -> None:
        super().__init__()
        # Checkpoints store the weights under these attribute names.
        self.embedding = nn.Linear(input_size, hidden_size)
        self.cell = nn.GRUCell(hidden_size, hidden_size)
        self.rest = head

        # With open gates and an orthogonal recurrence (Saxe et al. 2014), an input from some steps
        # ago is initially as easy to decode from the hidden state as the latest.
        both_gates = slice(0, 2 * hidden_size)
        update_gate = slice(hidden_size, 2 * hidden_size)
        candidate_state = slice(2 * hidden_size, None)
        with torch.no_grad():
            self.cell.weight_ih[both_gates] *= GATE_WEIGHT_SCALE
            self.cell.weight_hh[both_gates] *= GATE_WEIGHT_SCALE
            self.cell.bias_ih[update_gate] = UPDATE_GATE_BIAS
            nn.init.orthogonal_(self.cell.weight_hh[candidate_state], gain=RECURRENT_WEIGHT_GAIN)

    def forward(self, inputs: Tensor, state: RecurrentState) -> Tensor:
        """Return [time × batch, output_size], and leave the last hidden state in `state`.

        Args:
            inputs: [time × batch, input_size], all rows of the first step first.
            state: the state before the first step.
        """
        batch_size = len(state.hidden_state) or 1  # `split` needs a positive size
        embedded_steps = self.embedding(inputs).relu().split(batch_size)
        step_masks = state.continuation_mask.split(batch_size)
        hidden_states = []
        for embedded_step, mask in zip(embedded_steps, step_masks, strict=True):
            state.hidden_state = self.cell(embedded_step, state.hidden_state * mask)
            hidden_states.append(state.hidden_state)
        outputs: Tensor = self.rest(torch.cat([torch.cat(hidden_states), inputs], dim=1))
        return outputs
