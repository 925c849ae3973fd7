import torch

import neuroevo


def compute_loss(quantity, residual_demand):
    """Minus the profit that a quantity would have made. `residual_demand` is the margin less the rivals' output."""
    return -quantity * (residual_demand - quantity)


class Cournot(neuroevo.LearningGame):
    """Firms choose quantities from 0 to 1, and the price is `demand` minus their total."""

    agents: neuroevo.Count = 4
    memory: neuroevo.Count = 2
    transient: neuroevo.Whole = 250
    demand: neuroevo.Positive = 1.0
    cost: neuroevo.NonNegative = 0.1
    predictor: neuroevo.Predictor = neuroevo.MLP(hidden=4)
    evolution: neuroevo.Evolution = neuroevo.PlusSelection(sigma=0.02)

    def start(self, step):
        rivals = step.uniform("first rivals", self.agents, self.longest_memory + 20)
        return {"society": self.society(step), "rivals": rivals}

    def play(self, state, step):
        rivals = state["rivals"]  # (rows, agents, time): what each firm's rivals have lately sold
        margin = step.read(self.demand) - step.read(self.cost)
        inputs = rivals.unfold(2, self.longest_memory, 1)  # 20 past cases, then the present
        residual_demand = margin[..., None] - rivals[..., self.longest_memory :]
        quantity, _ = state["society"].learn(inputs, residual_demand, compute_loss)
        total = quantity.sum(1, keepdim=True)
        state["rivals"] = torch.cat([rivals[..., 1:], (total - quantity)[..., None]], 2)
        return {"quantity": quantity, "profit": quantity * (margin - total)}
