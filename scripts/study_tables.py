"""Print the CRE study's tables of docs/results.md from nannen_eiben sweeps, or from the CSV file of earlier ones."""

import argparse

import numpy as np
import pandas as pd

import neuroevo

ENVIRONMENT_KEYS = ["agents", "nonviable", "vulnerability"]
PARAMETER_COLUMNS = ["evolution", "parameter", "bits", "q25", "median", "q75", "relevance", "relevant"]
AVERAGED_ITERATIONS = 11


def add_environment_columns(sweep, table):
    """Return `table` with the environment settings of each row's job in `sweep`."""
    games = pd.DataFrame({job: summary["config"]["game"] for job, summary in sweep.summaries.items()}).T
    return table.join(games[ENVIRONMENT_KEYS].infer_objects(), on="job")


def read_study(path):
    """Return one row for each environment, model and parameter of the sweep or CSV file at `path`."""
    if path.endswith(".csv"):
        return pd.read_csv(path)
    sweep = neuroevo.load(path)
    iterations = add_environment_columns(sweep, sweep.iterations)
    if iterations.groupby("job").size().min() < AVERAGED_ITERATIONS:
        raise SystemExit(f"{path}: each calibration needs at least {AVERAGED_ITERATIONS - 1} iterations")
    leads = iterations.groupby(ENVIRONMENT_KEYS).apply(compare_models)
    parameters = add_environment_columns(sweep, sweep.parameters)
    return parameters[ENVIRONMENT_KEYS + PARAMETER_COLUMNS].join(leads, on=ENVIRONMENT_KEYS)


def build_parameter_table(model):
    """Return the bits, quartiles and relevance of each parameter, averaged over the rows `model` of one model."""
    by_parameter = model.groupby("parameter", sort=False)
    table = by_parameter[["bits", "q25", "q75", "relevance"]].mean()
    table.insert(1, "std", by_parameter["bits"].std())
    table["relevant"] = by_parameter["relevant"].sum()
    splits = [("bits", "nonviable"), ("bits", "agents"), ("median", "nonviable")]
    return table.join(
        [model.pivot_table(value, "parameter", key).add_prefix(f"{value} {key}=") for value, key in splits]
    )


def compare_models(environment):
    """Return the 6-parameter model's lead over the 13-parameter one in the iterations of one `environment`.

    `lead` is averaged over the complexities that both models reach, and `final_lead` is that of the last iterations.
    """
    models = (environment[environment["evolution"] == name] for name in ("imitation", "imitation_by_rank"))
    curves = [model[["complexity", "performance"]].rolling(AVERAGED_ITERATIONS).mean().dropna() for model in models]
    grid = np.linspace(
        max(curve["complexity"].min() for curve in curves), min(curve["complexity"].max() for curve in curves)
    )
    small_model, large_model = (np.interp(grid, *curve.sort_values("complexity").to_numpy().T) for curve in curves)
    final_lead = curves[0]["performance"].iloc[-1] - curves[1]["performance"].iloc[-1]
    return pd.Series({"lead": np.mean(small_model - large_model), "final_lead": final_lead})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="sweep directories and CSV files; later ones replace earlier rows")
    parser.add_argument("--output", help="the CSV file to which the rows of all sources are written")
    arguments = parser.parse_args()
    study = pd.concat(map(read_study, arguments.sources))
    study = study.drop_duplicates([*ENVIRONMENT_KEYS, "evolution", "parameter"], keep="last")
    if arguments.output:
        study.sort_values(ENVIRONMENT_KEYS, kind="stable").to_csv(arguments.output, index=False, float_format="%.4g")
    for name, model in study.groupby("evolution"):
        print(f"{name}\n{build_parameter_table(model).round(3).to_string()}\n")
    print(study.groupby(ENVIRONMENT_KEYS)[["lead", "final_lead"]].first().round(2))
