"""The agents of a group as one population under social evolution, with the interface of `Population`."""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from neuroevo.core.step import Step
from neuroevo.evolution.base import Genes, Losses, Survivors
from neuroevo.evolution.population import RepairFunction, merge_tensors
from neuroevo.evolution.social import SocialEvolution
from neuroevo.networks.adjacency import Adjacency, AgentIntegers, select_agent_values

_PEERS_KEY = "/peers"  # a checkpoint key that no gene's name collides with


class SocialPopulation:
    """One member for each agent of `step`, which start as `initial_genes` and change by `evolution` on `network`.

    `tell` chooses whom each agent imitates, and the next `ask` copies those genes.
    """

    def __init__(self, initial_genes: Genes, evolution: SocialEvolution, network: Adjacency, step: Step) -> None:
        self.genes = {name: gene.contiguous() for name, gene in initial_genes.items()}
        self.evolution, self.step, self._network = evolution, step, network
        self.survivors = torch.zeros(step.rows, step.agents, 1, dtype=torch.int64, device=step.device)
        self._peers = torch.arange(step.agents, device=step.device).repeat(step.rows, 1)

    @property
    def weights(self) -> Float[Tensor, "rows agents 1 weights"]:
        """Each agent's weights."""
        return self.genes["weights"]

    def get_parents(self) -> Genes:
        """Return each agent's genes, each (rows, agents, 1, ...)."""
        return self.genes

    def ask(self, repair_offspring: RepairFunction | None = None) -> Float[Tensor, "rows agents 1 weights"]:
        """Copy and vary the chosen peers' genes, apply `repair_offspring`, and return each agent's weights."""
        self.genes = self._imitate_peers(self._peers, repair_offspring)
        return self.weights

    def tell(self, loss: Losses) -> Survivors:
        """Choose each agent's peer by the (rows, agents, 1) `loss`, and return the index 0 of its only member."""
        self._peers = self._choose_peers(loss)
        return self.survivors

    def replace_generation(
        self,
        loss: Losses,
        repair_offspring: RepairFunction | None = None,
        where: Bool[Tensor, "#rows #agents"] | None = None,
    ) -> Survivors:
        """Run `tell(loss)` and `ask(repair_offspring)`, but keep the old genes where the mask `where` is false."""
        genes = self._imitate_peers(self._choose_peers(loss), repair_offspring)
        self.genes = genes if where is None else merge_tensors(where, genes, self.genes)
        return self.survivors

    def state_dict(self, *, all_members: bool = False) -> dict[str, Tensor]:
        """Return the genes and the chosen peers on the CPU, each (1, rows, agents, ...), with any `all_members`."""
        tensors = {**self.genes, _PEERS_KEY: self._peers.unsqueeze(2)}
        return {name: tensor.movedim(2, 0).cpu() for name, tensor in tensors.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        self.genes = {name: state[name].movedim(0, 2).to(self.step.device, copy=True) for name in self.genes}
        self._peers = state[_PEERS_KEY][0].to(self.step.device, copy=True)

    def _choose_peers(self, loss: Losses) -> AgentIntegers:
        loss = loss.squeeze(2).nan_to_num(math.inf, math.inf, math.inf)
        return self.evolution.choose_peers(loss, self._network, self.step)

    def _imitate_peers(self, peers: AgentIntegers, repair_offspring: RepairFunction | None) -> Genes:
        genes = {name: select_agent_values(gene, peers) for name, gene in self.genes.items()}
        if self.evolution.offspring_count:
            copied = genes["weights"]
            genes["weights"] = varied = self.evolution.vary_weights(self.weights, copied, self.step)
            if repair_offspring:
                # A repair may mutate, so it applies only to weights that have been varied.
                is_varied = (varied != copied).any(3, keepdim=True)
                repair_offspring(copied, varied)
                genes["weights"] = torch.where(is_varied, varied, copied)
        return genes
