"""Learning from realised reward: agents act, the game pays them later, and evolution follows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from neuroevo.config.errors import ConfigError, ContractError
from neuroevo.core.step import PerAgent, Step
from neuroevo.core.tracing import is_tracing
from neuroevo.evolution.base import gather_genes
from neuroevo.evolution.population import Population
from neuroevo.games.society import AgentGroupSpec
from neuroevo.predictors.base import Inputs

_MIN_EAGER_PERIOD = 10  # steps
_TIE_MARGIN = 2**-22  # relative: the smallest that is sure to change a float32 loss
_MIN_TIE_MARGIN = 1e-30


class RewardSociety:
    """Every agent's predictors. `RewardGame.society` creates it, and the game keeps it in its state.

    An agent's members take turns, each for `trial` steps, and a generation ends when all have had one.
    """

    def __init__(
        self, specs: Sequence[AgentGroupSpec], step: Step, *, trial: int, scale: float, retention: float
    ) -> None:
        """Create the members of the groups `specs` for the rows of `step`. An input of `scale` is an output of 1.

        `retention` is the share of a member's reward that carries over to the next generation; offspring inherit it.
        """
        self.scale, self._step, self._memory = scale, step, max(spec.memory for spec in specs)
        self._groups = [_AgentGroup(spec, step, trial, scale, retention) for spec in specs]
        self._rewarded_steps = torch.zeros((), dtype=torch.int64, device=step.device)

    @property
    def has_hidden_state(self) -> bool:
        """Whether some agents' outputs depend on the earlier calls of `act`."""
        return any(group.spec.predictor.state_size for group in self._groups)

    def act(self, inputs: Tensor | None = None) -> Float[Tensor, "rows agents ..."]:
        """Return the outputs of the member whose turn it is, and advance its hidden state.

        `inputs` is (rows, agents or 1, memory), latest last, or None for zeros. The result is (rows, agents), with one
        more axis for vector outputs. With (rows, agents or 1, cases, memory) it has an axis of cases too, each with
        its own hidden state.
        """
        step = self._step
        self._check_reward_count(extra=1)
        inputs = step.zeros(1, self._memory) if inputs is None else inputs
        leading = ((step.rows, step.agents), (step.rows, 1))
        if inputs.ndim not in (3, 4) or inputs.shape[:2] not in leading or inputs.shape[-1] != self._memory:
            expected = f"(rows={step.rows}, agents={step.agents} or 1, [cases,] memory={self._memory})"
            raise ContractError(f"the inputs of act must have shape {expected}, not {tuple(inputs.shape)}")
        cases = (inputs if inputs.ndim == 4 else inputs.unsqueeze(2)).float()
        parts = [group.compute_outputs(group.slice_agents(cases)) for group in self._groups]
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return outputs if inputs.ndim == 4 else outputs.squeeze(2)

    def reward(self, rewards: Tensor) -> None:
        """Credit the (rows, agents) `rewards`, higher being better, to the members that acted. Call it once a step.

        Pay zeros in the steps whose outcome is not known yet. A reward that is not finite ranks last.
        """
        self._check_reward_count(extra=0)
        if rewards.shape != (self._step.rows, self._step.agents):
            expected = f"(rows={self._step.rows}, agents={self._step.agents})"
            raise ContractError(f"the rewards must have shape {expected}, not {tuple(rewards.shape)}")
        for group in self._groups:
            group.credit_rewards(group.slice_agents(rewards.float()))
        self._rewarded_steps = self._rewarded_steps + 1

    def reset_hidden_state(self) -> None:
        """Set every hidden state to 0, as at the start of a match or an episode."""
        for group in self._groups:
            if group.hidden_state is not None:
                group.hidden_state = torch.zeros_like(group.hidden_state)

    def iter_survivors(self) -> Iterator[tuple[AgentGroupSpec, Float[Tensor, "rows agents parents weights"]]]:
        """Yield each group's spec and the (rows, agents, parents, weights) survivors of its last generation."""
        return ((group.spec, group.get_survivors()) for group in self._groups)

    def state_dict(self) -> dict[str, Any]:
        """Return the members, turns, rewards and hidden states of each group."""
        return {"rewarded_steps": self._rewarded_steps, "groups": [group.state_dict() for group in self._groups]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        self._rewarded_steps = state["rewarded_steps"].to(self._step.device)
        for group, stored in zip(self._groups, state["groups"], strict=True):
            group.load_state_dict(stored)

    def _check_reward_count(self, extra: int) -> None:
        """Raise a ContractError unless each earlier step had one reward, and this one at most `extra`."""
        # A replay repeats the calls of a checked step, and a GPU would have to synchronize.
        if self._rewarded_steps.is_cpu and not is_tracing():
            count, index = int(self._rewarded_steps), self._step.index
            if not index <= count <= index + extra:
                raise ContractError(
                    f"play must call society.reward once in every step, but called it {count} times by step "
                    f"{index}. Pay zeros while an outcome is not known, and set `trial` to the length of an episode"
                )


class _AgentGroup:
    """The members of the agents of `spec` among those of `step`. The other arguments are RewardSociety's."""

    def __init__(self, spec: AgentGroupSpec, step: Step, trial: int, scale: float, retention: float) -> None:
        self.spec, self._trial, self._scale, self._retention = spec, trial, scale, retention
        self._step = group_step = step.select_agents(spec.agents, spec.name)
        self._predictor = spec.predictor.create_snapshot(spec.memory)
        genes = {"weights": self._predictor.initialize_weights(spec.evolution.parents, spec.memory, group_step)}
        if retention:
            genes["record"] = torch.zeros_like(genes["weights"][..., 0])
        self._population = spec.create_population(genes, step, group_step)
        self._repair = self._predictor.bind_repair(spec.memory, group_step)
        self._first_step_calls = 0
        self.hidden_state: Float[Tensor, "rows agents 1 cases state"] | None = None
        self._tensors: dict[str, Tensor] = {}
        if not spec.is_social:
            if spec.evolution.elite_count < spec.evolution.parents:  # then the members do not include the survivors
                self._tensors["survivors"] = genes["weights"].clone()
            self._population.ask(self._repair)
        if trial * spec.members > 1:
            self._tensors["rewards"] = group_step.zeros(group_step.agents, spec.members)  # by turn
        if spec.members > 1:
            self._tensors["order"] = self._draw_order()

    def slice_agents(self, values: Tensor) -> Tensor:
        """Return this group's part of the (rows, all agents or 1, ...) `values`."""
        agents = self.spec.agents
        return values if values.shape[1] in (1, len(agents)) else values[:, agents.start : agents.stop]

    def compute_outputs(self, inputs: Inputs) -> Float[Tensor, "rows agents cases *outputs"]:
        """Return the acting members' outputs for `inputs`, and advance their hidden state."""
        weights, inputs = self._population.weights, inputs[..., -self.spec.memory :]
        if "order" in self._tensors:
            members = self._tensors["order"].index_select(2, self._get_turn().view(1))
            weights = weights.gather(2, members.unsqueeze(3).expand(-1, -1, -1, weights.shape[3]))
        if not self._predictor.state_size:
            return self._predictor.compute_outputs(weights, inputs, self._scale).squeeze(2)
        self._first_step_calls += self._is_first_step()
        cases = inputs.shape[2]
        if self.hidden_state is None:
            self.hidden_state = self._step.zeros(self._step.agents, 1, cases, self._predictor.state_size)
        if (expected := self.hidden_state.shape[3]) != cases:
            raise ContractError(f"each case of act has a hidden state, so it needs {expected} cases, not {cases}")
        outputs, self.hidden_state = self._predictor.advance_state(weights, inputs, self.hidden_state, self._scale)
        return outputs.squeeze(2)

    def credit_rewards(self, rewards: PerAgent) -> None:
        """Add `rewards` to the acting members', and end the trial and the generation if they are due."""
        spec, tensors, step = self.spec, self._tensors, self._step
        if not spec.is_social and not spec.evolution.offspring_count:
            return
        if self.hidden_state is not None and not spec.is_social:
            self._end_trial(self.hidden_state)
        if "rewards" not in tensors:
            self._end_generation(rewards.unsqueeze(2), None)
            return
        tensors["rewards"] = tensors["rewards"].index_add(2, self._get_turn().view(1), rewards.unsqueeze(2))
        period = self._trial * spec.members
        # A short generation is cheaper to compute at every compiled step, and to discard until it is due.
        if is_tracing() and period < _MIN_EAGER_PERIOD:
            self._end_generation(tensors["rewards"], (step.clock % period == period - 1).view(1, 1))
        elif step.is_period_end(period):
            self._end_generation(tensors["rewards"], None)

    def get_survivors(self) -> Float[Tensor, "rows agents parents weights"]:
        """Return the weights that the last generation selected, each agent's best first."""
        return self._tensors.get("survivors", self._population.weights[:, :, : self.spec.evolution.parents]).clone()

    def state_dict(self) -> dict[str, Any]:
        """Return all members, the turns and rewards of the open generation, and the hidden state."""
        members = self._population.state_dict(all_members=True)
        return {"members": members, "tensors": dict(self._tensors), "hidden_state": self.hidden_state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        self._population.load_state_dict(state["members"])
        self._tensors = {name: state["tensors"][name].to(self._step.device) for name in self._tensors}
        self.hidden_state = None if state["hidden_state"] is None else state["hidden_state"].to(self._step.device)

    def _is_first_step(self) -> bool:
        return not is_tracing() and self._step.index == 0

    def _get_turn(self) -> Int[Tensor, ""]:
        clock = self._step.clock
        return (clock if self._trial == 1 else clock // self._trial) % self.spec.members

    def _draw_order(self) -> Int[Tensor, "rows agents members"]:
        """Each agent has its own order, so that no member always meets the same members of the others."""
        return self._step.uniform("turns", self._step.agents, self.spec.members).argsort(dim=2, stable=True)

    def _end_trial(self, hidden_state: Tensor) -> None:
        """Set `hidden_state` to 0 if the next step belongs to another member."""
        if self._trial == self._first_step_calls == 1 and self._is_first_step():
            problem = ": a hidden state has no effect if a member acts once in a trial. Raise game.trial, or use"
            raise ConfigError("predictor", f"{problem} evolution=social or a predictor without a hidden state")
        self.hidden_state = hidden_state.masked_fill(self._step.clock % self._trial == self._trial - 1, 0)

    def _end_generation(
        self, rewards: Float[Tensor, "rows agents members"], is_due: Bool[Tensor, "1 1"] | None
    ) -> None:
        """Select by the total `rewards` of each turn, and start the next generation. `is_due=None` means true."""
        population, tensors, evolution = self._population, self._tensors, self.spec.evolution

        def merge_tensor(new: Tensor, old: Tensor) -> Tensor:
            return new if is_due is None else torch.where(is_due.view(()), new, old)

        loss = -rewards if self._trial == 1 else rewards / -self._trial
        if "order" in tensors:
            loss = torch.empty_like(loss).scatter_(2, tensors["order"], loss)
        if self._retention:
            loss = loss + (record := population.genes["record"])
            discounted = self.spec.recenter_scores(loss) * self._step.read(self._retention)[..., None]
            population.genes = population.genes | {"record": merge_tensor(discounted, record)}
        weights = population.weights
        if isinstance(population, Population):
            # Rewards often tie. If offspring win, lineages drift away from the thresholds that mutants would cross.
            is_elite = torch.arange(self.spec.members, device=loss.device) < evolution.elite_count
            loss = torch.where(is_elite, loss + (loss.abs() * _TIE_MARGIN).clamp(min=_MIN_TIE_MARGIN), loss)
            unused_loss = population.loss
            survivors = population.replace_generation(loss, self._repair, is_due)
            population.loss = unused_loss  # each generation sets it before it is read, so it need not be carried
        else:
            survivors = population.replace_generation(loss, self._repair, is_due)
        changes = {"rewards": torch.zeros_like(rewards)} if "rewards" in tensors else {}
        if "order" in tensors:
            changes["order"] = self._draw_order()
        if "survivors" in tensors:
            changes["survivors"] = gather_genes({"weights": weights}, survivors)["weights"]
        tensors.update({name: merge_tensor(new, tensors[name]) for name, new in changes.items()})
