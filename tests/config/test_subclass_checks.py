"""Subclasses that lack a required method, or override one under its former name."""

import pytest

import neuroevo
from neuroevo import MLP, ContractError, ElFarol, Grown, Imitation, PlusSelection, Table


def create_subclass(base, *method_names):
    return type("Custom", (base,), dict.fromkeys(method_names, lambda self, *_: None) | {"__module__": __name__})


@pytest.mark.parametrize(
    ("base", "missing"),
    [
        (neuroevo.Game, "play and start"),
        (neuroevo.Evolution, "select_survivors"),
        (neuroevo.Predictor, "compute_outputs and count_weights and initialize_weights"),
    ],
)
def test_missing_method_is_named(base, missing):
    with pytest.raises(ContractError, match=f"^Custom must define {missing}$"):
        create_subclass(base)()


@pytest.mark.parametrize(
    ("base", "former_name", "name"),
    [
        (neuroevo.Evolution, "select", "select_survivors"),
        (PlusSelection, "vary", "vary_offspring"),
        (PlusSelection, "first_genes", "initialize_genes"),
        (MLP, "forecast", "compute_outputs"),
        (MLP, "work", "estimate_work"),
        (Table, "check", "check_compatibility"),
        (Grown, "check", "check_agent_count"),
        (Imitation, "evolve", "evolve_strategies"),
        (ElFarol, "cases", "count_cases"),
        (ElFarol, "first_measured", "count_transient_steps"),
    ],
)
def test_former_method_name_is_rejected_unless_current_name_is_defined(base, former_name, name):
    outdated = create_subclass(base, former_name)
    for cls in (outdated, create_subclass(outdated), create_subclass(create_subclass(base, name), former_name)):
        with pytest.raises(ContractError, match=rf"^Custom\.{former_name} is never called: rename it to {name}$"):
            cls()
    assert isinstance(create_subclass(base, former_name, name)(), base)
    assert isinstance(create_subclass(outdated, name)(), base)


def test_fields_and_methods_of_other_bases_may_use_former_names():
    class Sized(MLP):
        size: int = 3

    assert Sized().size == 3
    assert isinstance(create_subclass(ElFarol, "work", "forecast", "select")(), ElFarol)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Custom(neuroevo.Predictor): ...", "Custom must define compute_outputs"),
        ("class Custom(neuroevo.MLP):\n    def forecast(self): ...", "Custom.forecast is never called"),
    ],
)
def test_command_line_raises_contract_error(run_cli, write_module, source, message):
    write_module("custom", f"import neuroevo\n{source}\n")
    with pytest.raises(ContractError, match=message):
        run_cli("predictor._target_=custom.Custom", "steps=2")
