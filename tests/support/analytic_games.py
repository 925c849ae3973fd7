"""Cheap games whose optima, moments and Sobol indices are known in closed form."""

from typing import Any, ClassVar, Literal

import numpy as np

import neuroevo

# Of Handover's first half, second half and whole run: the total variance of each parameter, and the whole variance.
HANDOVER_VARIANCES = [
    (np.array([9 / 3, 1 / 3, 0, 0]), 10 / 3),
    (np.array([1 / 3, 9 / 3 + 16 / 9, 16 / 9, 0]), 10 / 3 + 16 / 9),
    (np.array([4 / 3, 4 / 3 + 4 / 9, 4 / 9, 0]), 8 / 3 + 4 / 9),
]


class Autoregression(neuroevo.Game):
    """A stationary AR(1) process with the mean `level` + `shift`, and innovations of deviation `scale`."""

    agents: neuroevo.Count = 1
    level: neuroevo.Number = 0.0
    shift: neuroevo.Number = 0.0
    persistence: neuroevo.Number = 0.0
    scale: neuroevo.NonNegative = 1.0
    dummy: neuroevo.Number = 0.0
    sign: Literal["plus", "minus", "positive"] = "plus"

    calibration: ClassVar[dict[str, Any]] = {"repeats": 1}

    def start(self, step):
        return {"deviation": step.normal("start", 1) / (1 - step.read(self.persistence) ** 2).sqrt()}

    def play(self, state, step):
        state["deviation"] = step.read(self.persistence) * state["deviation"] + step.normal("innovation", 1)
        value = step.read(self.level) + step.read(self.shift) + step.read(self.scale) * state["deviation"]
        return {"value": value[:, 0] * (-1 if self.sign == "minus" else 1), "innovation": step.normal("innovation")}


class Parabola(neuroevo.Game):
    """The payoff is `height` - (`position` - `optimum`)^2 plus noise."""

    agents: neuroevo.Count = 1
    position: neuroevo.Number = 0.0
    optimum: neuroevo.Number = 0.0
    height: neuroevo.Number = 0.0
    noise: neuroevo.NonNegative = 0.0

    default_steps: ClassVar[int] = 1
    search: ClassVar[dict[str, Any]] = {"position": (0, 1), "optimum": (0, 1)}
    calibration: ClassVar[dict[str, Any]] = {"metric": "payoff_mean", "direction": "maximize", "repeats": 1}

    def start(self, step):
        return {}

    def play(self, state, step):
        payoff = step.read(self.height) - (step.read(self.position) - step.read(self.optimum)) ** 2
        payoff = (payoff + step.read(self.noise) * step.normal("noise", 1))[:, 0]
        return {"payoff": payoff, "cost": -payoff}


class Handover(neuroevo.Game):
    """The output is 3 `early` + `late` in a run's first half, and `early` + 3 `late` + 4 `late` `partner` after."""

    agents: neuroevo.Count = 1
    early: neuroevo.Number = 0.0
    late: neuroevo.Number = 0.0
    partner: neuroevo.Number = 0.0
    dummy: neuroevo.Number = 0.0
    noise: neuroevo.NonNegative = 0.0

    default_steps: ClassVar[int] = 8
    search: ClassVar[dict[str, Any]] = dict.fromkeys(["early", "late", "partner", "dummy"], (-1, 1))

    def start(self, step):
        return {}

    def play(self, state, step):
        early, late, partner = map(step.read, (self.early, self.late, self.partner))
        output = 3 * early + late if step.index < step.total // 2 else early + 3 * late + 4 * late * partner
        return {"output": (output + step.read(self.noise) * step.normal("noise", 1))[:, 0], "constant": step.zeros()}

    def results(self, series):
        return {"root": series["output"][:, 0].sqrt()}
