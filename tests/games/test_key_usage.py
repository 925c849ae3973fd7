"""Every key either changes the results or is reported as unused."""

import networkx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import MLP, ConfigError, Economy, ElFarol, Graph, Group, Linear, Minority, Schedule, Static
from neuroevo.calibration.options import CalibrationOptions, GameCalibrationOptions
from neuroevo.config.base import Config
from neuroevo.config.keys import flatten_dict
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.games.base import get_config_key
from neuroevo.games.key_usage import check_key_usage, find_inactive_keys, find_unused_keys
from neuroevo.runtime.chunk import Chunk
from neuroevo.runtime.executor import run_chunk
from neuroevo.runtime.job import run_job
from neuroevo.runtime.options import CommandOptions, RunOptions
from support.valid_values import CLASS_VALUES, DEPENDENT_VALUES, VALID_VALUES, build_linear_network, list_value_keys

STEPS = 8
ELFAROL_FIELDS = {"agents": 9, "memory": 3, "transient": 0}
SMALL_FIELDS = {**ELFAROL_FIELDS, "inputs": "shares", "predictor": {"depth": 0}}
ECONOMY_FIELDS = {"agents": 15, "warmup": 2, "niche": 0.3}
IMITATION_SETTINGS = {"innovation_rate": 0.5, "connectivity": 4}
WEIGHTED_GRAPH = networkx.Graph([(14 - node, (node * 4 + 1) % 15, {"weight": node % 3}) for node in range(15)])
GAMES = {
    "mlp": ElFarol(**ELFAROL_FIELDS, predictor={"hidden": 3}),
    "no_hidden_layer": ElFarol(**ELFAROL_FIELDS, sampling="recent", horizon=3, predictor={"depth": 0}),
    "linear": ElFarol(**ELFAROL_FIELDS, predictor=Linear(), evolution=neuroevo.SelfAdaptive()),
    "recurrent": ElFarol(**ELFAROL_FIELDS, sampling="latest", predictor=neuroevo.Recurrent(hidden=3)),
    "comma": ElFarol(**SMALL_FIELDS, evolution=neuroevo.CommaSelection(parents=2)),
    "genetic": ElFarol(**SMALL_FIELDS, evolution=neuroevo.GeneticAlgorithm(parents=5)),
    "cma": ElFarol(**SMALL_FIELDS, evolution=neuroevo.CMAES()),
    "bars": ElFarol(**SMALL_FIELDS, bars=[0.3, 0.5], network=neuroevo.Grown(), evolution={"parents": 2}),
    "rules": ElFarol(**ELFAROL_FIELDS, predictor=neuroevo.RulePool(), evolution=Static(parents=2)),
    "table": ElFarol(**ELFAROL_FIELDS, predictor=neuroevo.Table(), evolution=Static(parents=1)),
    "module": ElFarol(**ELFAROL_FIELDS, predictor=neuroevo.Module(network=build_linear_network), evolution=Static()),
    "schedules": ElFarol(
        **ELFAROL_FIELDS,
        predictor=Linear(),
        capacity={"first": 0.1, "last": 0.9},
        evolution={"sigma": {"steps": [0, 2], "values": [0.1, 0.9]}},
    ),
    "groups": ElFarol(
        **ELFAROL_FIELDS,
        groups={
            "a": {"memory": 2, "predictor": Linear(), "evolution": {"sigma": 0.2}},
            "b": {"memory": 4, "predictor": {"depth": 0}, "evolution": Static()},
        },
    ),
    "minority": Minority(agents=15, memory=3),
    "social": ElFarol(**SMALL_FIELDS, evolution=neuroevo.SocialEvolution(sigma=0.3)),
    "oligopoly": neuroevo.Oligopoly(agents=9, evolution={"parents": 1, "sigma": 0.3}),
    "fermi": neuroevo.Oligopoly(agents=9, evolution=neuroevo.SocialEvolution(rule="fermi", sigma=0.3)),
    "dilemma": neuroevo.Dilemma(agents=12, matching="groups", memory=3, evolution={"parents": 1}),
    "strategies": neuroevo.Dilemma(
        agents=12,
        noise=0.1,
        predictor=neuroevo.Strategy(rule={"tit_for_tat": 0.5, "always_defect": 0.5}),
        evolution=Static(parents=1),
    ),
    "economy": Economy(**ECONOMY_FIELDS, evolution=IMITATION_SETTINGS),
    "no_dead_end": Economy(**ECONOMY_FIELDS, nonviable=0, evolution=neuroevo.ImitationByRank(connectivity=4)),
    "ranks": Economy(
        **ECONOMY_FIELDS,
        evolution=neuroevo.ImitationByRank(poor={"innovation_rate": 0.5}, rich={"imitation_rate": 0.4}, connectivity=4),
    ),
    "zero_rates": Economy(**ECONOMY_FIELDS, emission=0, evolution={"innovation_rate": 0, "imitation_rate": 0}),
    "generator": Economy(
        **ECONOMY_FIELDS, evolution={"network": Graph(source="watts_strogatz_graph", arguments={"k": 4, "p": 0.5})}
    ),
    "lattice": Economy(**ECONOMY_FIELDS, evolution={"innovation_rate": 0.5, "network": neuroevo.Lattice(width=5)}),
    "complete": Economy(**ECONOMY_FIELDS, evolution={"innovation_rate": 0.5, "network": neuroevo.Complete()}),
    "graph": Economy(**ECONOMY_FIELDS, evolution={"network": Graph(source=WEIGHTED_GRAPH)}),
}
# These describe how a given graph is read. They are tested on the graph that has weights and unsorted nodes.
GRAPH_READING_KEYS = {"evolution.network.node_order", "evolution.network.weight"}
# A change of these is an error.
REFUSED_FIELDS = {
    ("recurrent", "sampling"),
    ("rules", "bars"),
    ("rules", "network"),
    ("module", "bars"),
    *((name, "public_history") for name in GAMES if name != "bars"),
    *((name, "parents") for name in ("social", "fermi", "strategies")),
    *((name, "generations") for name in ("oligopoly", "fermi", "dilemma")),
}
# These only describe the output or cost time.
EXEMPT_OPTIONS = {"device", "workers", "panel", "save_predictors", "checkpoint_every", "accept_changes"}
EXEMPT_OPTIONS |= {"compile", "keep_state"}


def compute_results(game, steps=STEPS):
    results = run_chunk(Chunk(game, [1, 2, 3], steps, torch.device("cpu")))["results"]
    return {name: value.tolist() for name, value in results.items()}


def list_reported_keys(game, steps=500):
    return {entry.key: entry.is_error for entry in find_unused_keys(game, steps)}


def test_games_cover_every_builtin_config_class():
    public = [getattr(neuroevo, name) for name in neuroevo.__all__]
    concrete = {
        cls for cls in public if isinstance(cls, type) and issubclass(cls, Config) and not cls.__abstractmethods__
    }
    values = [getattr(owner, name) for game in GAMES.values() for _, owner, name in game.iter_fields()]
    assert concrete - set(map(type, [*values, *GAMES.values()])) == {Group}


@pytest.mark.parametrize("name", GAMES)
def test_every_key_changes_results_or_is_reported(name):
    game = GAMES[name]
    baseline = compute_results(game)
    for key, owner, field in list_value_keys(game):
        if key in GRAPH_READING_KEYS and name != "graph":
            continue
        values = CLASS_VALUES.get((type(owner).__name__, field)) or (VALID_VALUES | DEPENDENT_VALUES)[field]
        value = next(value for value in values if value != getattr(owner, field))
        try:
            changed = game.changed({key: value})
        except ConfigError:
            if (name, field) in REFUSED_FIELDS:
                continue
            assert isinstance(game, Economy) and not isinstance(game.evolution.network, neuroevo.Grown), key
            assert field in ("connectivity", "agents", "source", "width"), key
            continue
        is_reported = get_config_key(key) in list_reported_keys(changed, STEPS)
        assert (compute_results(changed) == baseline) == is_reported, key


@pytest.mark.parametrize("field", Group.model_fields)
def test_every_group_key_changes_results(field):
    value = {"agents": 2, "memory": 1, "predictor": {"hidden": 2}, "evolution": {"sigma": 0.1}}[field]
    game = GAMES["mlp"].changed({"groups": {"a": {}, "b": {}}})
    assert compute_results(game.changed({f"groups.a.{field}": value})) != compute_results(game)


@pytest.mark.parametrize("field", sorted(CommandOptions.model_fields.keys() - EXEMPT_OPTIONS))
def test_every_run_option_changes_results(field):
    options = {"steps": 2, "replicates": 1, "seed": 0}
    baseline, changed = (neuroevo.simulate(GAMES["mlp"], **options | change).steps for change in ({}, {field: 3}))
    assert not baseline.equals(changed)


def test_every_calibration_option_changes_search():
    baseline = {
        "iterations": 6,
        "repeats": 1,
        "direction": "maximize",
        "method": {"pool": 8, "selected": 4, "replaced": 2},
    }
    values = {"iterations": 5, "repeats": 2, "searches": 2, "direction": "minimize", "patience": 1}
    values |= {"method.pool": 9, "method.selected": 5, "method.replaced": 3, "method.sparsity": 1}
    game_values = {"metric": "payoff_mean", "space": {"game.capacity": [0, 1]}, "check_runs": 2}
    assert flatten_dict(GameCalibrationOptions().to_dict()).keys() | {"space"} == values.keys() | game_values.keys()

    def list_requests(options):
        search = neuroevo.Calibration(
            {"x": (0, 1)}, **{name: options[name] for name in CalibrationOptions.model_fields}
        )
        requests = []
        while not search.finished:
            setting, seeds = search.ask()
            requests.append(setting["x"].tolist())
            search.tell(seeds % 7)
        return requests

    options = GameCalibrationOptions(**baseline)
    for key, value in values.items():
        assert list_requests(dict(options.changed({key: value}))) != list_requests(dict(options)), key
    job = GameCalibration(GAMES["mlp"], RunOptions(steps=2, workers=1), baseline | game_values | {"iterations": 1})
    findings = run_job(job).findings
    assert (findings["metric"], list(findings["space"])) == ("payoff_mean", ["game.capacity"])
    assert findings["check"]["random"]["runs"] == 2


@settings(max_examples=60)
@given(st.data())
def test_inactive_key_does_not_change_results(data):
    game = GAMES[data.draw(st.sampled_from(["mlp", "linear", "groups", "minority", "economy", "ranks"]))]
    zeroable = [key for key, _, field in list_value_keys(game) if 0 in VALID_VALUES.get(field, ())]
    game = game.changed(dict.fromkeys(data.draw(st.sets(st.sampled_from(zeroable), min_size=1, max_size=3)), 0))
    inactive = [entry for entry in find_inactive_keys(game, STEPS) if entry.field_name in VALID_VALUES]
    changes = [{entry.key: VALID_VALUES[entry.field_name][0]} for entry in inactive]
    expected = compute_results(game)
    for change in data.draw(st.permutations(changes))[:2]:
        for name, values in compute_results(game.changed(change)).items():
            assert values == pytest.approx(expected[name], rel=1e-4, abs=1e-5, nan_ok=True), change


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (ElFarol(), {}),
        (ElFarol(horizon=50, predictor={"depth": 0, "hidden": 50}), {}),
        (ElFarol(horizon=20), {"game.horizon": True}),
        (ElFarol(horizon=900, sampling="recent"), {"game.horizon": False, "game.sampling": False}),
        (ElFarol(predictor={"hidden": [], "activation": "relu"}), {"predictor.activation": True}),
        (ElFarol(memory=5, groups={"a": {"memory": 2}, "b": {}}), {}),
        (ElFarol(memory=5, groups={"a": {"memory": 2}, "b": {"memory": 3}}), {"game.memory": True}),
        (ElFarol(predictor=Linear(), groups={"a": {"predictor": MLP()}}), {"predictor": True}),
        (ElFarol(predictor={"hidden": 3}, groups={"a": {"predictor": {"_target_": "neuroevo.MLP"}}}), {}),
        (ElFarol(predictor={"hidden": 3, "depth": 0}, groups={"a": {}, "b": {"predictor": {"depth": 1}}}), {}),
        (ElFarol(groups={"a": {"predictor": {"depth": 0, "hidden": 3}}}), {"game.groups.a.predictor.hidden": True}),
        (ElFarol(evolution={"sigma": 0, "bound": 3}), {"evolution.bound": False}),
        (ElFarol(evolution={"sigma": 0, "parents": 1, "generations": 3}), {"evolution.generations": False}),
        (ElFarol(predictor={"hidden": 400}, evolution={"noise": "fresh"}), {"evolution.noise": False}),
        (Economy(niche=Schedule(steps=[0, 5], values=[0.1, 0.2])), {"game.niche": True}),
        (Economy(vulnerability=0, gas_decay=0.5), {"game.gas_decay": False}),
        (Economy(evolution={"connectivity": 2, "network": {"triangles": 0.1}}), {"evolution.network.triangles": False}),
    ],
)
def test_unused_keys_and_their_severity(game, expected):
    assert list_reported_keys(game) == expected


@given(st.integers(1, 9), st.integers(1, 12), st.booleans())
def test_schedule_point_is_reported_only_if_unreached(point, steps, ramp):
    schedule = Schedule(steps=[0, point], values=[0.2, 0.8], ramp=ramp)
    is_unused = all(schedule.get_value(index) == 0.2 for index in range(steps))
    assert list_reported_keys(ElFarol(capacity=schedule), steps) == (
        {"game.capacity.steps": False} if is_unused else {}
    )


def test_key_is_rejected_only_if_unused_in_all_games():
    check_key_usage([ElFarol(horizon=20, sampling=sampling) for sampling in ("whole", "recent")], [500, 500])
    check_key_usage([ElFarol(capacity=Schedule(steps=[0, 900], values=[0.6, 0.4]))], [500])
    with pytest.raises(ConfigError, match=r"game\.horizon=20 has no effect: it needs game\.sampling=recent"):
        check_key_usage([ElFarol(horizon=50), ElFarol(horizon=20, sampling="latest")], [500, 500])


def read_horizon(game):
    return game.horizon


READERS = {"first": read_horizon}


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (lambda self, forecast, step: forecast < 0.5, {"game.horizon": True}),
        (lambda self, forecast, step: forecast < 1 / self.horizon, {}),
        (property(lambda self: self.horizon), {}),
        (lambda self, forecast, step: forecast < 1 / read_horizon(self), {}),
        (lambda self, forecast, step: forecast < 1 / READERS["first"](self), {}),
        (lambda self, forecast, step: forecast < self.to_dict()[step.name], {"game.horizon": False}),
        (lambda self, forecast, step: forecast < getattr(self, step.name), {"game.horizon": False}),
    ],
)
def test_key_read_by_subclass_is_not_rejected(method, expected):
    subclass = type("Custom", (ElFarol,), {"decide": method, "__module__": __name__})
    assert list_reported_keys(subclass(horizon=20)) == expected


def test_subclass_defaults_are_not_reported():
    class Small(ElFarol):
        horizon: neuroevo.Count = 7
        predictor: neuroevo.Predictor = MLP(hidden=4)

    assert list_reported_keys(Small(predictor={"depth": 0})) == {}
    assert list_reported_keys(Small(horizon=8)) == {"game.horizon": True}


def create_calibration(game, space=None, **keywords):
    return GameCalibration(game, RunOptions(steps=STEPS, workers=1), {"space": space or {}}, **keywords)


def test_calibration_rejects_keys_inactive_in_entire_space():
    game = GAMES["mlp"]
    with pytest.raises(ConfigError, match=r"calibration\.space\.game\.horizon has no effect anywhere"):
        create_calibration(game, {"game.horizon": [2, 9]})
    with pytest.raises(ConfigError, match=r"game\.horizon=3 has no effect"):
        create_calibration(game.changed({"horizon": 3}))
    [note] = create_calibration(game, {"game.horizon": [2, 9]}, strict=False).notes
    assert note.startswith("game.horizon has no effect")


@pytest.mark.parametrize(
    ("changes", "space"),
    [
        ({"horizon": 3}, {"game.sampling": ["whole", "recent"]}),
        ({}, {"game.horizon": [2, 9], "game.sampling": ["whole", "recent"]}),
        ({}, {"predictor.activation": ["relu", "tanh"], "predictor.depth": [0, 1]}),
    ],
)
def test_calibration_accepts_keys_active_in_part_of_space(changes, space):
    job = create_calibration(GAMES["mlp"].changed(changes), space)
    assert (list(job.options.space), job.notes) == (list(space), [])


def test_default_space_omits_inactive_keys():
    job = create_calibration(ElFarol(agents=3, transient=0, predictor={"depth": 0}))
    assert set(job.options.space) == {"game.memory", "evolution.sigma", "evolution.parents"}
    assert [note.split()[0] for note in job.notes] == ["predictor.hidden"]


def test_calibration_notes_fixed_value_of_searched_key():
    [note] = create_calibration(GAMES["mlp"], {"game.memory": [1, 2]}).notes
    assert note.startswith("game.memory=3 has no effect")


def test_calibration_notes_unreachable_patience():
    jobs = (GameCalibration(GAMES["mlp"], RunOptions(), {"iterations": count, "patience": 3}) for count in (6, 7))
    assert [len(job.notes) for job in jobs] == [1, 0]


def test_search_seed_overrides_derived_seed():
    assert create_calibration(GAMES["mlp"], search_seed=0).calibration.seed == 0


def test_calibration_seed_ignores_pinned_released_defaults():
    def get_seed(game):
        return create_calibration(game).calibration.seed

    for evolution in (neuroevo.PlusSelection, neuroevo.SelfAdaptive):
        unset, one, two = (evolution(bound=bound) for bound in (None, 1, 2))
        for embed in (lambda value: {"evolution": value}, lambda value: {"groups": {"a": {"evolution": value}}}):
            seeds = [get_seed(ElFarol(agents=3, **embed(value))) for value in (unset, one, two)]
            assert seeds[0] == seeds[1] != seeds[2]
    pinned = {"evolution.network.node_order": "insertion", "evolution.network.weight": None}
    assert get_seed(GAMES["graph"]) == get_seed(GAMES["graph"].changed(pinned))


@pytest.mark.parametrize(
    ("game", "key"),
    [
        (ElFarol(), "evolution.generations"),
        (Economy(), "warmup"),
        (GAMES["linear"], "memory"),
        (GAMES["rules"], "memory"),
        (GAMES["generator"], "agents"),
    ],
)
def test_excessive_size_error_states_limit(game, key):
    with pytest.raises(ConfigError, match=r"(at most|less than or equal to) \d+"):
        game.changed({key: 10**9})
