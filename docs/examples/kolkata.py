"""The Kolkata Paise Restaurant problem: N diners choose among N restaurants, each of which serves one of its guests."""

import neuroevo


class Kolkata(neuroevo.RewardGame):
    """Random choices use 1 - (1 - 1/N)^N of the restaurants, about 63%."""

    agents: neuroevo.Count = 20
    temperature: neuroevo.NonNegative = 0.0

    def count_outputs(self):
        return self.agents  # a score for each restaurant

    def start(self, step):
        return {"society": self.society(step)}

    def play(self, state, step):
        choice = neuroevo.choose_actions(state["society"].act(), step, self.temperature)
        ticket = step.uniform("ticket", self.agents)  # the guest with the highest is served
        highest = step.zeros(self.agents).scatter_reduce(1, choice, ticket, "amax")
        served = ticket == highest.gather(1, choice)
        state["society"].reward(served)
        return {"utilization": (highest > 0).float().mean(1), "served": served}
