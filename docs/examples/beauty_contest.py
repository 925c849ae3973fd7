"""A beauty contest: the best guess is a fraction of the mean of all guesses."""

import neuroevo


class BeautyContest(neuroevo.RewardGame):
    """Each agent's network guesses from 0 to 100, given the last targets. The only equilibrium is 0."""

    agents: neuroevo.Count = 15
    fraction: neuroevo.Share = 2 / 3
    predictor: neuroevo.Predictor = neuroevo.MLP(hidden=3)
    evolution: neuroevo.Evolution = neuroevo.PlusSelection(parents=3, sigma=0.2)

    def start(self, step):
        return {"society": self.society(step), "targets": step.zeros(1, self.longest_memory) + 0.5}

    def play(self, state, step):
        guess = state["society"].act(state["targets"])
        target = step.read(self.fraction).mean(1) * guess.mean(1)
        state["society"].reward(-(guess - target[:, None]).abs())
        state["targets"] = state["targets"].roll(-1, 2)
        state["targets"][:, 0, -1] = target
        return {"guess": 100 * guess, "target": 100 * target}
