"""A connection to an agent, with the requests that the Observer and the Explorer share."""

from collections.abc import Mapping
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.rpc.client import Connection
from protos import agents_pb2 as pb
from protos.packing import ChunkAssembler, split_into_chunks


class AgentConnection[Request, Reply](Connection[Request, Reply]):
    """A stream to an Observer or Explorer. `perform_handshake` sets its `abilities`."""

    def perform_handshake(
        self, hello: pb.Hello, required_abilities: Mapping[int, str] = {}
    ) -> None:
        """Send `hello`, and raise BadInput unless the agent accepts its terms.

        Args:
            hello: the first request of the stream.
            required_abilities: each `pb.Ability` that the run needs, with advice on how to run
                without it.
        """
        reply = self._send_and_receive_fields(hello=hello)
        self.abilities = set(reply.abilities)
        self.weight_count: int = reply.weight_count
        missing_abilities = required_abilities.keys() - self.abilities
        if missing_abilities:
            ability = min(missing_abilities)
            raise BadInput(
                f"the {self._title} at {self._address} lacks {pb.Ability.Name(ability)} "
                f"of agents.proto, which this run needs. {required_abilities[ability]}"
            )
        for field in pb.Terms.DESCRIPTOR.fields:
            expected = getattr(hello.terms, field.name)
            received = getattr(reply.terms, field.name)
            if received != expected:
                term = field.name if field.name in ("version", "role") else f"shape ({field.name})"
                raise BadInput(
                    f"wrong {term}: expected {expected} from the {self._title} at "
                    f"{self._address}, got {received}"
                )

    def download_state(self) -> bytes:
        """Return the agent's serialized state, requested chunk by chunk."""
        assembler = ChunkAssembler()
        while True:
            chunk = self._send_and_receive_fields(save=pb.Save(offset=len(assembler))).save
            if not chunk.data and not chunk.last:
                raise BitspeakError(f"the {self._title} replied to a save request with no state")
            state = assembler.add_chunk(chunk)
            if state is not None:
                return state

    def upload_state(self, state: bytes, weights_only: bool) -> pb.Restored:
        """Have the agent load `state`, and return its report of the weights that it loaded."""
        for chunk in split_into_chunks(state):
            request = pb.Restore(chunk=chunk, weights_only=weights_only)
            reply = self._send_and_receive_fields(restore=request)
        restored: pb.Restored = reply.restore
        return restored

    def _send_and_receive_fields(self, **fields: Any) -> Any:
        """Send a request of this role's type with `fields`, and return the reply."""
        request_class: Any = pb.ObserverFrame if self._role == "observer" else pb.ExplorerFrame
        return self.send_and_receive(request_class(**fields))
