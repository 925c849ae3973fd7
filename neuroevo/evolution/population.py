"""A batch of populations, one for each agent of each row, held as one tensor."""

import math
from collections.abc import Callable, Mapping

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from neuroevo.core.step import Step
from neuroevo.core.tracing import is_tracing
from neuroevo.evolution import validation
from neuroevo.evolution.base import Evolution, Genes, Losses, Members, Survivors

RepairFunction = Callable[[Tensor, Tensor], None]
"""Gets the weights of each offspring's parent and of the offspring, and corrects the latter in place."""

_LOSS_KEY, _STATE_PREFIX = "/loss", "/state/"  # checkpoint keys that no gene's name collides with


class Population:
    """The members of every agent of the batch of `step`, which start as `initial_genes` and change by `evolution`.

    `genes` holds the members of the last round, and `survivors` the indices of the next parents among them. They are
    gathered by the next `ask`, so that selection and variation are one pass over the weights.
    """

    def __init__(self, initial_genes: Genes, evolution: Evolution, step: Step) -> None:
        validation.check_definition(evolution)
        self.evolution, self.step = evolution, step
        self._has_offspring = evolution.offspring_count > 0
        self._is_custom = validation.has_custom_methods(evolution)
        self.overwrites_members = False
        """Whether `ask` may reuse the memory of the last members. Set it only if no caller keeps them."""
        weights = initial_genes["weights"]
        own_genes, state = evolution.initialize_genes(step), evolution.initialize_state(weights, step)
        validation.check_leading_axes(evolution, "initialize_genes", own_genes, weights.shape[:3])
        validation.check_leading_axes(evolution, "initialize_state", state, weights.shape[:2])
        self.genes = {**initial_genes, **_copy_tensors(own_genes)}
        self.state = _copy_tensors(state)
        self.loss = weights.new_full(weights.shape[:3], math.inf)
        self.survivors = self._index_parents()
        self._needs_value_checks = self._is_custom and step.device.type != "meta"

    @property
    def weights(self) -> Float[Tensor, "rows agents members weights"]:
        """The weights of the first parents, and of the elites and the offspring once `ask` has created them."""
        return self.genes["weights"]

    def get_parents(self) -> Members:
        """Return the survivors' genes, each (rows, agents, parents, ...). Without offspring their order is fixed."""
        return Members(self.genes, self.loss, self.state, self.survivors if self._has_offspring else None)

    def ask(self, repair_offspring: RepairFunction | None = None) -> Float[Tensor, "rows agents members weights"]:
        """Create the offspring, apply `repair_offspring`, and return the weights of all members."""
        if self._has_offspring:
            parents, evolution = self.get_parents(), self.evolution
            varied = self._vary_offspring(parents)
            indices = varied.pop("parent", None)
            inherited = parents.take_in_turn(evolution.offspring_count) if indices is None else parents.take(indices)
            if repair_offspring:
                repair_offspring(inherited["weights"], varied["weights"])
            genes = {name: varied[name] if name in varied else inherited[name] for name in parents}
            elites = parents.take_in_turn(evolution.elite_count) if evolution.elite_count else None
            self.genes = {
                name: gene.contiguous()
                if elites is None
                else torch.cat([elites[name], gene], 2, out=self._get_buffer(name))
                for name, gene in genes.items()
            }
        return self.weights

    def tell(self, loss: Losses) -> Survivors:
        """Select the next parents by the (rows, agents, members) `loss`, and return their indices, best first."""
        loss = loss.nan_to_num(math.inf, math.inf, math.inf)
        ranking = self.evolution.select_survivors(loss, self.step)
        if self._is_custom:
            validation.check_survivors(self.evolution, ranking, loss)
        self.survivors = (
            ranking[..., : self.evolution.parents] if ranking.shape[2] > self.evolution.parents else ranking
        )
        if self._has_offspring:
            self.loss = loss
        if self.state or self._is_custom:
            changes = self.evolution.update_state(Members(self.genes, loss, self.state, ranking=ranking), self.step)
            if self._is_custom:
                validation.check_state_changes(self.evolution, changes, self.state)
                changes = _copy_tensors(changes)
            self.state = self.state | changes
        return self.survivors

    def replace_generation(
        self,
        loss: Losses,
        repair_offspring: RepairFunction | None = None,
        where: Bool[Tensor, "#rows #agents"] | None = None,
    ) -> Survivors:
        """Run `tell(loss)` and `ask(repair_offspring)`, and return the survivors' indices among the old members.

        A population for which the (rows or 1, agents or 1) mask `where` is false keeps its members and its state.
        """
        genes, state = self.genes, self.state
        survivors = self.tell(loss)
        self.ask(repair_offspring)
        if self._has_offspring:
            self.survivors = self._index_parents()  # the old indices do not apply to the new members
        if where is not None:
            self.genes, self.state = merge_tensors(where, self.genes, genes), merge_tensors(where, self.state, state)
        return survivors

    def state_dict(self, *, all_members: bool = False) -> dict[str, Tensor]:
        """Return the parents' genes and loss and the algorithm's state on the CPU, each (n, rows, agents, ...).

        `all_members` is for a checkpoint between `ask` and `tell`, and saves the members' genes instead.
        """
        if all_members or not self._has_offspring:
            tensors = dict(self.genes)
        else:
            parents = self.get_parents()
            tensors = {**parents, _LOSS_KEY: parents.loss}
        tensors |= {_STATE_PREFIX + name: tensor.unsqueeze(2) for name, tensor in self.state.items()}
        return {name: tensor.movedim(2, 0).cpu() for name, tensor in tensors.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        for name, gene in self.genes.items():
            gene[:, :, : len(state[name])] = state[name].movedim(0, 2)
        self.state = {name: state[_STATE_PREFIX + name][0].to(self.step.device, copy=True) for name in self.state}
        if (loss := state.get(_LOSS_KEY)) is not None:
            self.loss = self.loss.to(loss.dtype, copy=True)
            self.loss[:, :, : len(loss)] = loss.movedim(0, 2)
        if self._has_offspring:
            self.survivors = self._index_parents()

    def _get_buffer(self, name: str) -> Tensor | None:
        """Return the old members' gene `name` if the new ones may overwrite it, which keeps them in the CPU's cache."""
        is_reusable = self.overwrites_members and name == "weights" and not is_tracing() and self.step.index > 0
        return self.weights if is_reusable and self.weights.shape[2] == self.evolution.member_count else None

    def _index_parents(self) -> Survivors:
        return torch.arange(self.evolution.parents, device=self.step.device).repeat(self.step.rows, self.step.agents, 1)

    def _vary_offspring(self, parents: Members) -> Genes:
        """Return the evolution's offspring of `parents`, or raise a ContractError if they are malformed."""
        if not self._is_custom:
            return self.evolution.vary_offspring(parents, self.step)
        original = parents["weights"].clone() if self._needs_value_checks else None
        offspring = self.evolution.vary_offspring(parents, self.step)
        validation.check_offspring(self.evolution, offspring, parents)
        if original is not None:
            validation.check_unmodified(self.evolution, parents["weights"], original)
            self._needs_value_checks = False
        return _copy_tensors(offspring)


def _copy_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return dense copies. A user's method may return broadcast views, or tensors that share memory."""
    return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}


def merge_tensors(mask: Bool[Tensor, "#rows #agents"], new: Genes, old: Genes) -> Genes:
    """Return the (rows, agents, ...) tensors of `new` where `mask` is true, and those of `old` elsewhere."""
    return {
        name: torch.where(mask.reshape(*mask.shape, *[1] * (tensor.ndim - 2)), tensor, old[name])
        for name, tensor in new.items()
    }
