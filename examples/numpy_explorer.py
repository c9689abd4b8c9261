"""A linear DQN Explorer in NumPy. It imports only the generated protobuf code from bitspeak.

python examples/numpy_explorer.py 127.0.0.1:50052
bitspeak check explorer 127.0.0.1:50052
bitspeak train --explorer 127.0.0.1:50052
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from protos import agents_pb2 as pb
from protos import agents_pb2_grpc

INITIAL_WEIGHT_SCALE = 0.15
ADAM_MEAN_RATE = 0.1  # 1 - beta1
ADAM_SQUARE_RATE = 0.001  # 1 - beta2
ADAM_EPSILON = 1e-8
MAX_STREAMS = 16


class LinearExplorer:
    """The agent of one stream. `state` holds its weights, target weights and Adam moments."""

    def __init__(self, hello):
        if hello.terms.version != 1 or hello.terms.role != pb.ROLE_EXPLORER:
            raise ValueError("the first frame must be a hello for an Explorer of version 1")
        self.hello = hello
        self.bit_count = hello.terms.bits
        shape = (self.bit_count + 1, hello.terms.actions)  # the last row is the bias
        rng = np.random.default_rng(hello.seed)
        weights = rng.normal(size=shape) * INITIAL_WEIGHT_SCALE / self.bit_count**0.5
        self.state = {
            "weights": weights,
            "target": weights.copy(),
            "steps": np.zeros(1),
            "mean": np.zeros(shape),
            "square": np.zeros(shape),
        }

    def handle_request(self, request):
        """Return the reply to one `ExplorerFrame`, which may have several fields set."""
        reply = pb.ExplorerReply()
        if request.HasField("act"):
            q_values = self.decode_messages(request.act) @ self.get_centered_weights("weights")
            reply.act = q_values.argmax(axis=1).astype("<i4").tobytes()
        if request.HasField("learn"):
            self.learn_from_batch(request.learn, reply)
        if request.HasField("save"):  # the state is small enough for one chunk
            reply.save.CopyFrom(pb.Chunk(data=save(self.state), last=True))
        if request.HasField("restore"):
            saved_state = load(request.restore.chunk.data)
            self.restore_state(saved_state, request.restore.weights_only, reply.restore)
        return reply

    def decode_messages(self, data):
        """Return [rows, bits + 1] inputs: each bit as ±1, and a constant 1 for the bias."""
        bytes_per_message = (self.bit_count + 7) // 8
        packed = np.frombuffer(data, np.uint8).reshape(-1, bytes_per_message)
        bits = np.unpackbits(packed, axis=1, count=self.bit_count)
        return np.column_stack([2.0 * bits - 1, np.ones(len(bits))])

    def get_centered_weights(self, key):
        """Return weights whose Q-values have mean 0. The server's critic learns the state value."""
        return self.state[key] - self.state[key].mean(axis=1, keepdims=True)

    def learn_from_batch(self, batch, reply):
        """Minimize the mean squared TD error, and put its gradient on the bits in `reply`."""
        inputs = self.decode_messages(batch.messages)
        next_inputs = self.decode_messages(batch.next_messages)
        rewards = np.frombuffer(batch.rewards, "<f4")
        continues = np.frombuffer(batch.terminated, np.uint8) == 0
        weights = self.get_centered_weights("weights")
        one_hot_actions = np.eye(weights.shape[1])[np.frombuffer(batch.actions, "<i4")]

        q_values = (inputs @ weights * one_hot_actions).sum(axis=1)
        next_values = (next_inputs @ self.get_centered_weights("target")).max(axis=1)
        td_errors = rewards + next_values * (self.hello.discount * continues) - q_values
        q_gradient = -one_hot_actions * 2 * td_errors[:, None] / len(td_errors)
        bit_gradient = 2 * q_gradient @ weights[:-1].T  # an input is 2 * bit - 1

        reply.td_errors = td_errors.astype("<f4").tobytes()
        reply.feedback.id = batch.id
        reply.feedback.gradient = bit_gradient.astype("<f4").tobytes()
        if not self.hello.frozen:
            centered_gradient = q_gradient - q_gradient.mean(axis=1, keepdims=True)
            self.update_weights(inputs.T @ centered_gradient, batch.update)

    def update_weights(self, gradient, update):
        """Take one Adam step, and move the target weights toward the result."""
        state = self.state
        state["steps"] += 1
        state["mean"] += ADAM_MEAN_RATE * (gradient - state["mean"])
        state["square"] += ADAM_SQUARE_RATE * (gradient**2 - state["square"])
        first_moment = state["mean"] / (1 - (1 - ADAM_MEAN_RATE) ** state["steps"])
        second_moment = state["square"] / (1 - (1 - ADAM_SQUARE_RATE) ** state["steps"])
        denominator = np.sqrt(second_moment) + ADAM_EPSILON
        state["weights"] -= update.learning_rate * first_moment / denominator
        state["target"] += update.target_mix * (state["weights"] - state["target"])

    def restore_state(self, saved_state, weights_only, report):
        """Load `saved_state`, and record in `report` whether the weights were transferred."""
        has_same_shape = saved_state["weights"].shape == self.state["weights"].shape
        if has_same_shape:
            report.carried.append("weights")
        else:
            report.fresh.append("weights")
        if not weights_only:
            self.state = {
                key: saved_state[key].reshape(array.shape) for key, array in self.state.items()
            }
        elif has_same_shape:
            self.state["weights"] = saved_state["weights"]
            self.state["target"] = saved_state["weights"].copy()


class LinearExplorerServicer(agents_pb2_grpc.ExplorerServicer):
    def Listen(self, requests, context):
        try:
            hello = next(requests).hello
            explorer = LinearExplorer(hello)
            yield pb.ExplorerReply(terms=hello.terms)
            for request in requests:
                yield explorer.handle_request(request)
        except (ValueError, LookupError, SafetensorError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"bad frame: {error}")


def main():
    address = sys.argv[1]
    server = grpc.server(ThreadPoolExecutor(MAX_STREAMS), maximum_concurrent_rpcs=MAX_STREAMS)
    agents_pb2_grpc.add_ExplorerServicer_to_server(LinearExplorerServicer(), server)
    port = server.add_insecure_port(address)
    server.start()
    host = address.rpartition(":")[0]
    print(f"listening on {host}:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
