"""`check_network`: tests that a user's topology gives valid graphs that depend on the seed alone."""

from neuroevo.config.errors import ContractError
from neuroevo.networks.base import Network, check_peers, derive_network_seed

_RUN_COUNT = 3


def check_network(network: Network | type[Network], agents: int = 36) -> None:
    """Build graphs of `agents` agents with `network`, an instance or a class, and raise ContractError for a fault."""
    network_class = network if isinstance(network, type) else type(network)
    if not issubclass(network_class, Network):
        raise ContractError(f"{network_class.__name__} must be a subclass of neuroevo.Network")
    network = network() if isinstance(network, type) else network
    network.check_agent_count(agents)
    method, seeds = f"{network_class.__name__}.build_peers", list(map(derive_network_seed, range(_RUN_COUNT)))
    graphs = [network.build_peers(agents, seed) for seed in seeds]
    for graph in graphs:
        check_peers(graph, agents, method)
    if graphs != [network.build_peers(agents, seed) for seed in seeds]:
        raise ContractError(f"{method} gives different graphs for one seed: draw all randomness from `seed`")
    if (labels := network.get_agent_labels(agents)) is not None and len(labels) != agents:
        raise ContractError(f"{network_class.__name__}.get_agent_labels must return {agents} labels, not {len(labels)}")
