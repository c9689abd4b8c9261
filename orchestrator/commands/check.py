"""`bitspeak check`: test that an external Observer or Explorer conforms to the protocol."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from bitspeak_core.errors import BadInput, BitspeakError
from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.client import wait_for_service
from bitspeak_core.run_directory.layout import PathLike
from orchestrator.conformance import rules
from orchestrator.conformance.agent_under_test import ExplorerUnderTest, ObserverUnderTest
from protos.packing import MalformedDataError

AGENT_CLASSES = {"observer": ObserverUnderTest, "explorer": ExplorerUnderTest}
CONNECT_TIMEOUT_SECONDS = 10


def check(role: str, address: str, *, tls: PathLike | None = None) -> dict[str, Any]:
    """Test a running agent against each conformance rule, on new streams for each rule.

    Args:
        role: `observer` or `explorer`.
        address: the agent's address, as HOST:PORT or unix:PATH.
        tls: the directory of the certificates.

    Returns:
        A dict with `role`, `address`, `passed` (whether every rule passed) and `rules`. Each rule
        has its `name`, its text as `rule`, `passed`, and `problem` (the error message, or None).
    """
    role = role.lower()
    if role not in AGENT_CLASSES:
        raise BadInput(f"role must be observer or explorer, got '{role}'")
    agent_address = Address.parse(address)
    credentials = TlsCredentials.load(tls)
    grpc_error = wait_for_service(agent_address, credentials, CONNECT_TIMEOUT_SECONDS)
    if grpc_error:
        raise BadInput(
            f"nothing answers at {agent_address}. Start the service, with the same --tls if any. "
            f"gRPC says: {grpc_error}"
        )
    connect_agent = partial(AGENT_CLASSES[role], agent_address, credentials)

    abilities = set[int]()
    # The first rule reports a failed handshake.
    with suppress(BitspeakError), ExitStack() as streams:
        abilities = connect_agent(streams).connection.abilities
    selected_rules = [*rules.COMMON_RULES, *rules.RULES_BY_ROLE[role]]
    for ability in sorted(abilities):
        if (role, ability) in rules.RULES_BY_ABILITY:
            selected_rules.append(rules.RULES_BY_ABILITY[role, ability])

    results = []
    for rule in selected_rules:
        problem = None
        try:
            with ExitStack() as streams:
                rule(partial(connect_agent, streams))
        except (BitspeakError, MalformedDataError) as error:
            problem = str(error)
        results.append(
            {
                "name": rule.__name__,
                "rule": rule.__doc__,
                "passed": problem is None,
                "problem": problem,
            }
        )
    passed = all(result["passed"] for result in results)
    return {"role": role, "address": str(agent_address), "passed": passed, "rules": results}
