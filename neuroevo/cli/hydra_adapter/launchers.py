"""Access to the internals of Hydra's joblib and submitit launchers and of their job results."""

from collections.abc import Callable
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus


def get_job_error(job: JobReturn) -> BaseException | None:
    """Return the exception that `job` raised, or None if it completed."""
    return None if job.status == JobStatus.COMPLETED else job._return_value


def configure_joblib_launcher(launcher: Any, **options: Any) -> None:
    """Make Hydra's joblib `launcher` pass `options` to joblib.Parallel."""
    launcher.joblib = {**launcher.joblib, **options}


def get_submitit_parameters(launcher: Any) -> dict[str, Any]:
    """Return the resolved `hydra.launcher` settings of Hydra's submitit `launcher`."""
    return dict(launcher.params)


def create_submitit_function(launcher: Any) -> Callable[[list[str], int], JobReturn]:
    """Return the function that runs one job of the submitit `launcher`, given its overrides and job number."""
    state = Singleton.get_state()
    return lambda overrides, number: launcher(overrides, "hydra.sweep.dir", number, f"job_id_for_{number}", state)
