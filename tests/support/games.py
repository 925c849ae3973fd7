"""Small instances of every built-in game."""

import neuroevo
from neuroevo import Economy, ElFarol, Minority

GAMES = [
    ElFarol(),
    ElFarol(agents=13, predictor={"hidden": 3}),
    ElFarol(agents=13, predictor={"hidden": [17, 5]}, evolution=neuroevo.SelfAdaptive()),
    ElFarol(agents=13, predictor=neuroevo.Linear(), sampling="latest"),
    Minority(),
    Economy(agents=37),
    Economy(agents=50, nonviable=20, evolution=neuroevo.ImitationByRank(poor={"innovation_rate": 0.3})),
]


def create_spatial_dilemma(**changes):
    """Return the game of experiment=nowak_may with `changes` under dotted keys."""
    return neuroevo.Dilemma(
        agents=3600,
        transient=100,
        rounds=1,
        reward=1,
        temptation=1.85,
        punishment=0,
        matching="neighbors",
        self_play=True,
        network=neuroevo.Lattice(),
        predictor=neuroevo.Strategy(rule={"always_cooperate": 0.9, "always_defect": 0.1}),
        evolution=neuroevo.SocialEvolution(rule="best", sigma=0),
    ).changed(changes)
