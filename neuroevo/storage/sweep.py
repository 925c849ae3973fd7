"""`load`, which reads any output directory, and `SweepResult`, which joins the tables of a sweep's jobs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.core.result import Result
from neuroevo.experiments.comparison import summarize_differences
from neuroevo.storage.calibration import build_parameter_table
from neuroevo.storage.directory import ERROR_FILE, SUMMARY_FILE, is_finished, read_manifest
from neuroevo.storage.files import read_csv, read_json
from neuroevo.storage.identity import has_job_size
from neuroevo.storage.loading import load_run
from neuroevo.storage.simulation import build_results_table
from neuroevo.storage.summary import read_verified_summary


@dataclass(repr=False, eq=False)
class SweepResult(Result):
    """What `run_sweep` returns, and `load` for the `directory` of a sweep.

    Each table starts with the job's index and swept keys, and is read on first use.
    """

    directory: Path

    def __post_init__(self) -> None:
        manifest = read_manifest(self.directory)
        self.attach_manifest(manifest | {"config": _merge_configs([job["config"] for job in manifest["jobs"]])})

    @cached_property
    def jobs(self) -> list[dict[str, Any]]:
        """The manifest's entry for each job: its `config`, its `swept` values and its subdirectory `folder`."""
        return list(self.manifest["jobs"])

    @cached_property
    def job_directories(self) -> list[Path]:
        """The output directory of each job."""
        return [self.directory / job["folder"] for job in self.jobs]

    @property
    def swept_keys(self) -> list[str]:
        """The swept config keys."""
        return list(self.jobs[0]["swept"])

    @cached_property
    def summaries(self) -> dict[int, dict[str, Any]]:
        """The summary of each finished job, by job index. A job that still has to grow is unfinished."""
        directories = enumerate(self.job_directories)
        stored = {job: read_json(directory / SUMMARY_FILE) for job, directory in directories if is_finished(directory)}
        return {job: summary for job, summary in stored.items() if has_job_size(summary["config"], self.jobs[job])}

    @property
    def notes(self) -> list[str]:
        """The notes of the sweep, then each note of its jobs with the jobs that it applies to."""
        jobs_by_note: dict[str, list[int]] = {}
        for job, summary in self.summaries.items():
            for note in summary["notes"]:
                jobs_by_note.setdefault(note, []).append(job)
        notes = list(self.manifest["notes"])
        executors = {job: summary.get("executor", "eager") for job, summary in self.summaries.items()}
        if len(set(executors.values())) > 1:
            jobs = [job for job, executor in executors.items() if executor != next(iter(executors.values()))]
            notes.append(
                f"Jobs {jobs} ran on another executor than the first job. Rounding separates them from the others, "
                "which widens paired intervals. Set compile=true or compile=false to run all alike."
            )
        for note, jobs in jobs_by_note.items():
            notes.append(f"All jobs: {note}" if len(jobs) == len(self.jobs) else f"Jobs {jobs}: {note}")
        return notes

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each job: its `status` (finished, failed or unfinished), `folder` and `error`, and each result's
        mean as NAME, with its 95% interval as NAME_low and NAME_high. A calibration has its check, its `complexity`,
        and KEY/bits, KEY/q25, KEY/q75 and KEY/relevance.
        """
        rows, errors = [], []
        for job, directory in enumerate(self.job_directories):
            error_path, summary = directory / ERROR_FILE, self.summaries.get(job)
            errors.append(error_path.read_text("utf-8") if error_path.exists() else None)
            status = "failed" if errors[-1] else "finished" if summary else "unfinished"
            results = dict(self._iterate_results(summary)) if summary else {}
            rows.append({**self._get_labels(job), "status": status, **results})
        return pd.DataFrame(rows).assign(folder=[job["folder"] for job in self.jobs], error=pd.Series(errors))

    @cached_property
    def results(self) -> pd.DataFrame:
        """The results of the simulations, one row for each job and replicate."""
        tables = {job: build_results_table(summary) for job, summary in self.get_summaries("simulation").items()}
        return self._concat_jobs(
            (job, tables[job].rename(columns=self.get_result_column).reset_index()) for job in tables
        )

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The estimates of the calibrations, one row for each job and parameter."""
        summaries = self.get_summaries("calibration").items()
        return self._concat_jobs((job, build_parameter_table(summary).reset_index()) for job, summary in summaries)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The metrics of the simulations, one row for each job, replicate and step."""
        return self._concat_jobs(self._read_tables("simulation", "steps.csv"))

    @cached_property
    def iterations(self) -> pd.DataFrame:
        """The `iterations` tables of the calibrations."""
        return self._concat_jobs(self._read_tables("calibration", "iterations.csv"))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The `curves` tables of the calibrations."""
        return self._concat_jobs(self._read_tables("calibration", "curves.csv"))

    def run(self, job: int) -> Any:
        """Return the full result of the job with the index `job`: a `SimulationResult` or a `CalibrationResult`."""
        return load(self.job_directories[job])

    def compare_jobs(self, baseline: int = 0) -> pd.DataFrame:
        """Return the paired differences of the results from those of the job `baseline`, with 95% intervals.

        There is one row for each other finished simulation and each result that both have, with the columns `baseline`,
        `result`, `difference`, `low` and `high`. In a sweep over `seed`, a job is paired with the baseline's
        counterpart at its own seed.
        """
        tables = []
        for job, control_job in self.find_baselines(baseline).items():
            treated, control = (build_results_table(self.summaries[index]) for index in (job, control_job))
            treated, control = treated.align(control, join="inner")
            table = summarize_differences((treated - control).to_numpy(float))
            table.insert(0, "result", treated.columns)
            table.insert(0, "baseline", control_job)
            tables.append((job, table))
        return self._concat_jobs(tables)

    def find_baselines(self, baseline: int = 0) -> dict[int, int]:
        """Return the job with which each finished simulation is paired: `baseline`, or its counterpart at that seed."""
        if baseline not in range(len(self.jobs)):
            raise ConfigError("baseline", f"={baseline!r}: must be the index of a job, from 0 to {len(self.jobs) - 1}")
        seeds = {job: summary["config"]["seed"] for job, summary in self.get_summaries("simulation").items()}
        values = self.jobs[baseline]["swept"] | {"seed": None}
        counterparts = [job for job in seeds if self.jobs[job]["swept"] | {"seed": None} == values]
        by_seed = {seeds[job]: job for job in [*reversed(counterparts), baseline] if job in seeds}
        return {job: by_seed[seed] for job, seed in seeds.items() if by_seed.get(seed, job) != job}

    def describe_failures(self) -> str:
        """Return the number of jobs that did not finish with the first error, or "" if all have finished."""
        unfinished = self.table[self.table["status"] != "finished"]
        message = f"{len(unfinished)} of {len(self.jobs)} jobs did not finish; see the sweep's table."
        return " ".join([message, *unfinished["error"].dropna().head(1)]) if len(unfinished) else ""

    def get_summaries(self, kind: str) -> dict[int, dict[str, Any]]:
        """Return by job index the summaries of the finished jobs of `kind`, "simulation" or "calibration"."""
        return {job: summary for job, summary in self.summaries.items() if summary["kind"] == kind}

    def get_result_column(self, result: str) -> str:
        """Return the column of `result` in `table` and `results`: its name, or `results/NAME` if that is reserved."""
        return f"results/{result}" if result in self._reserved_columns else result

    def list_headline_columns(self) -> list[str]:
        """Return the columns of `table` that hold the jobs' headline results."""
        names = [
            self.get_result_column(name)
            for summary in self.summaries.values()
            for name in summary.get("headline") or [*summary["check"], "complexity"]
        ]
        return list(dict.fromkeys(names))

    def __repr__(self) -> str:
        table = self.table[["job", *self.swept_keys, "status", *self.list_headline_columns()]]
        return "\n".join(
            filter(None, [table.to_string(index=False, max_rows=60), self.describe_failures(), *self.notes])
        )

    @cached_property
    def _reserved_columns(self) -> set[str]:
        names = {name for summary in self.summaries.values() for name in summary.get("metrics", ())}
        bounds = {f"{name}_{side}" for name in names for side in ("low", "high")}
        return {"job", "status", "folder", "error", "replicate", *self.swept_keys, *bounds}

    def _get_labels(self, job: int) -> dict[str, Any]:
        return {"job": job, **self.jobs[job]["swept"]}

    def _read_tables(self, kind: str, file_name: str) -> Iterator[tuple[int, pd.DataFrame]]:
        for job in self.get_summaries(kind):
            read_verified_summary(directory := self.job_directories[job])
            yield job, read_csv(directory / file_name, dtype={"parameter": str} if kind == "calibration" else None)

    def _concat_jobs(self, job_tables: Iterable[tuple[int, pd.DataFrame]]) -> pd.DataFrame:
        """Return one table with the labels of each job. A column named like a label becomes `metrics/NAME`."""
        renames = {name: f"metrics/{name}" for name in self._get_labels(0)}
        tables = [
            pd.DataFrame(self._get_labels(job), index=table.index).join(table.rename(columns=renames))
            for job, table in job_tables
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(renames))

    def _iterate_results(self, summary: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        estimates = summary["metrics"] if summary["kind"] == "simulation" else summary["check"]
        for name, estimate in estimates.items():
            column = self.get_result_column(name)
            yield column, math.nan if estimate["mean"] is None else estimate["mean"]
            for side, bound in zip(("low", "high"), estimate["ci95"] or (math.nan, math.nan), strict=True):
                yield f"{column}_{side}", bound
        if summary["kind"] == "calibration":
            yield "complexity", sum(parameter["bits"] for parameter in summary["parameters"].values())
            for name, parameter in summary["parameters"].items():
                yield from ((f"{name}/{column}", parameter[column]) for column in ("bits", "q25", "q75", "relevance"))


def _merge_configs(values: Sequence[Any]) -> Any:
    """Return one config for the jobs' configs `values`, with the list of the distinct values where they differ."""
    if all(isinstance(value, Mapping) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return {key: _merge_configs([value[key] for value in values if key in value]) for key in keys}
    distinct = list({repr(value): value for value in values}.values())
    return distinct if len(distinct) > 1 else distinct[0]


def load(directory: str | Path) -> Any:
    """Return the result in the output `directory` of a run or a sweep, whether finished or not.

    It has the class of the result that was computed or saved there, such as `SimulationResult` or `SweepResult`.
    """
    directory = Path(directory).expanduser()
    try:
        return SweepResult(directory) if read_manifest(directory)["kind"] == "sweep" else load_run(directory)
    except OSError as error:
        raise NeuroevoError(f"Cannot read {error.filename}: {error.strerror}.") from error
