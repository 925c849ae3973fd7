"""sbatch, srun, sacct, scancel and scontrol for tests, selected by the name that this script is called by.

Jobs run as local processes, one at a time in each array. State is kept in the directory MOCK_SLURM_DIRECTORY.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

STATE_DIRECTORY = Path(os.environ["MOCK_SLURM_DIRECTORY"])
MAX_ARRAY_SIZE = int(os.environ.get("MOCK_SLURM_MAX_ARRAY_SIZE", "1001"))


def submit_script(path):
    script = Path(path).read_text()
    array = re.search(r"--array=0-(\d+)", script)
    if array and int(array[1]) >= MAX_ARRAY_SIZE:
        sys.exit("sbatch: error: Batch job submission failed: Invalid job array specification")
    if "--partition=missing" in script:
        sys.exit("sbatch: error: invalid partition specified: missing")
    array_id = str(100 + len(list(STATE_DIRECTORY.glob("*.sh"))))
    (STATE_DIRECTORY / f"{array_id}.sh").write_text(script)
    job_ids = [f"{array_id}_{index}" for index in range(int(array[1]) + 1)] if array else [array_id]
    for job_id in job_ids:
        (STATE_DIRECTORY / f"{job_id}.state").write_text("PENDING")
    print(f"Submitted batch job {array_id}", flush=True)
    if os.fork() == 0:
        os.setsid()
        log = os.open(STATE_DIRECTORY / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for job_id in job_ids:
            run_job(job_id)


def run_job(job_id):
    array_id, _, index = job_id.partition("_")
    environment = {**os.environ, "SLURM_JOB_ID": job_id}
    if index:
        environment |= {"SLURM_ARRAY_JOB_ID": array_id, "SLURM_ARRAY_TASK_ID": index}
    state = STATE_DIRECTORY / f"{job_id}.state"
    while state.read_text() in ("PENDING", "REQUEUED"):
        state.write_text("RUNNING")
        exit_code = subprocess.call(["bash", STATE_DIRECTORY / f"{array_id}.sh"], env=environment)
        if state.read_text() == "RUNNING":
            state.write_text("FAILED" if exit_code else "COMPLETED")


def cancel_jobs(array_ids):
    for state in STATE_DIRECTORY.glob("*.state"):
        if state.stem.partition("_")[0] in array_ids and state.read_text() in ("PENDING", "RUNNING"):
            state.write_text("CANCELLED by 0")
            with suppress(OSError):
                os.kill(int(state.with_suffix(".pid").read_text()), signal.SIGKILL)


match [Path(sys.argv[0]).name, *sys.argv[1:]]:
    case ["sbatch", path]:
        submit_script(path)
    case ["srun", "--unbuffered", "--output", _, "--error", _, *command]:
        (STATE_DIRECTORY / f"{os.environ['SLURM_JOB_ID']}.pid").write_text(str(os.getpid()))
        os.execv(command[0], command)
    case ["sacct", *_]:
        print(
            "JobID|State|NodeList",
            *(f"{path.stem}|{path.read_text()}|n" for path in STATE_DIRECTORY.glob("*.state")),
            sep="\n",
        )
    case ["scancel", *array_ids]:
        cancel_jobs(array_ids)
    case ["scontrol", "show", "config"]:
        print(f"MaxArraySize            = {MAX_ARRAY_SIZE}\nMaxJobCount             = 10000")
    case ["scontrol", "requeue", job_id]:
        (STATE_DIRECTORY / f"{job_id}.state").write_text("REQUEUED")
    case command:
        sys.exit(f"unsupported command: {command}")
