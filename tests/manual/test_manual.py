"""Runs each page of the manual from top to bottom in one directory, as a reader would, but at a small size."""

import ast
import contextlib
import functools
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import NamedTuple

import pytest

import neuroevo
from neuroevo.cli.grid_sweeper import GridSweeper
from support.helpers import read_scalars, read_summary

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
GENERATED_PAGES = ("api.md", "config.md")  # test_reference.py runs their examples
MANUAL_PAGES = [page for page in PAGES if page.name not in GENERATED_PAGES]

SMALL_SEARCH = {"iterations": 1, "repeats": 1, "check_runs": 2, "method": {"pool": 6, "selected": 4, "replaced": 2}}
SMALL_STUDY = {"points": 16, "windows": 1, "results": ["attendance_std"]}
MAX_UNREDUCED_STEPS = 200  # a Python call of at most this length keeps it, because later code may index its steps
NUMBER = r"<?-?\d+(\.\d+)?(e[-+]?\d+)?"
PROCESS_TIMEOUT_SECONDS = 300

# The kind of each command, by the first pattern that matches it. `PageRunner` has a method run_KIND for each.
COMMAND_KINDS = {
    r"(neuroevo|scripts/run)( .*)?": "neuroevo",
    r"tensorboard .*": "tensorboard",
    r"(\S*python )?scripts/benchmark\.py.*": "benchmark",
    r"python \S+\.py.*": "script",
    r"pip (install|wheel) .*|source \.venv/bin/activate": "installation",
    r"(scripts/(setup|test|gpu|docs)|\.ci/run)( .*)?": "project_script",
}


class Block(NamedTuple):
    language: str
    source: str
    file_name: str | None
    """The file that the sentence before the block tells the reader to save it as."""


def find_blocks(text):
    matches = re.finditer(r"(?:[Ss]ave this as\s+`([^`]+)`:\s+)?^ *```(\S*)\n(.*?)^ *```$", text, re.S | re.M)
    return [Block(match[2], match[3], match[1]) for match in matches]


def remove_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def split_commands(source):
    lines = source.replace("\\\n", "").splitlines()
    return [arguments for line in lines if (arguments := shlex.split(line, comments=True))]


def get_command_kind(arguments):
    for pattern, kind in COMMAND_KINDS.items():
        if re.fullmatch(pattern, " ".join(arguments)):
            return kind
    raise ValueError(f"No test runs the command {shlex.join(arguments)}. Add its kind to COMMAND_KINDS.")


def find_inline_commands(program):
    """Return the arguments of each distinct command of `program` that has some and stands outside the code blocks."""
    texts = (remove_blocks(page.read_text("utf-8")) for page in MANUAL_PAGES)
    commands = {command for text in texts for command in re.findall(rf"`({program}\s[^`]+)`", text)}
    return [shlex.split(command) for command in sorted(commands)]


def find_benchmark_parts():
    """Return the part names of scripts/benchmark.py without importing it, which needs the peer libraries."""
    assignments = [
        node for node in ast.parse((ROOT / "scripts/benchmark.py").read_text()).body if "targets" in node._fields
    ]
    tables = [node.value for node in assignments if ast.unparse(node.targets[0]).endswith("_BENCHMARKS")]
    return {key.value for table in tables for key in table.keys}


def reduce_command(arguments):
    """Return the overrides `arguments` of a neuroevo command, with further ones that make it small and local."""
    command = " ".join(arguments)
    if re.search("task=(report|relevance|show)", command):
        return arguments
    sizes = {key: int(value) for key, value in re.findall(r"(?:^| )(steps|replicates)=(\d+)", command)}
    # A command that grows a study stays larger than the default one before it.
    steps = 100 if "calibration.observed" in command else 3 + (sizes.get("steps", 0) > 500)  # 100 observed steps
    overrides = [f"steps={steps}", f"replicates={2 + (sizes.get('replicates', 0) > 16)}"]
    overrides += ["workers=1", "device=cpu", "hydra/launcher=basic"]
    if re.search("calibrate|nannen|relevance", command):
        overrides += [f"calibration.{key}={value}".replace("'", "") for key, value in SMALL_SEARCH.items()]
    if "nannen" in command:
        overrides.append("calibration.iterations=10")  # scripts/study_tables.py averages over iterations 0 to 10
    if "task=sensitivity" in command:
        overrides += [f"sensitivity.{key}={value}" for key, value in SMALL_STUDY.items()]
    arguments = [re.sub(r"(game\.agents=(?:\[\d+,)?)\d{4,}(\]?)$", r"\g<1>50\2", argument) for argument in arguments]
    return [argument for argument in arguments if not argument.startswith("hydra.launcher.")] + overrides


def reduce_python_calls(monkeypatch):
    def simulate(game, simulate=neuroevo.simulate, **options):
        steps = options["steps"] if 0 < options.get("steps", 0) <= MAX_UNREDUCED_STEPS else 3
        return simulate(game, **options | {"steps": steps, "replicates": 2, "workers": 1})

    def calibrate_game(*arguments, calibrate_game=neuroevo.calibrate_game, **options):
        return calibrate_game(*arguments, **{"steps": 3, "workers": 1} | options | SMALL_SEARCH)

    estimate_sensitivity = functools.partial(neuroevo.estimate_sensitivity, steps=3, workers=1, **SMALL_STUDY)
    monkeypatch.setitem(vars(neuroevo), "simulate", simulate)
    monkeypatch.setitem(vars(neuroevo), "calibrate_game", calibrate_game)
    monkeypatch.setitem(vars(neuroevo), "estimate_sensitivity", estimate_sensitivity)


@contextlib.contextmanager
def serve_tensorboard(arguments):
    """Yield the URL of a TensorBoard server that the command `arguments` starts on a free loopback port."""
    options = ["--host=127.0.0.1", "--port=0", "--load_fast=false", "--reload_task=blocking", "--reload_interval=0"]
    command = [Path(sys.executable).with_name("tensorboard"), *arguments[1:], *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            urls = (url for line in server.stderr for url in re.findall(r"http://127\.0\.0\.1:\d+", line))
            yield next(urls)
        finally:
            server.terminate()


class PageRunner:
    """Runs code blocks in the working directory. `is_complete` adds the reports' checks and the subprocesses."""

    def __init__(self, run_cli, capsys, *, is_complete, is_reduced=True):
        self._run_cli, self._capsys, self._is_complete, self._is_reduced = run_cli, capsys, is_complete, is_reduced
        self.namespace = {"__name__": __name__}
        self.output = ""
        """What the last block that was run has printed."""

    def run_block(self, block):
        if block.file_name:
            Path(block.file_name).parent.mkdir(exist_ok=True)
            Path(block.file_name).write_text(block.source, "utf-8")
        elif block.language == "python":
            exec(block.source, self.namespace)
            self.output = self._capsys.readouterr().out
        elif block.language == "sh":
            self.output = "".join(self.run_command(arguments) or "" for arguments in split_commands(block.source))
        elif block.language != "text":  # formulas, and the outputs that test_tutorial_output_matches_page compares
            raise ValueError(f"No test runs this {block.language!r} block, and the page does not save it as a file.")

    def run_command(self, arguments):
        return getattr(self, f"run_{get_command_kind(arguments)}")(arguments)

    def run_neuroevo(self, arguments):
        if "--help" in arguments:
            with contextlib.suppress(SystemExit):
                self._run_cli("--help")
            output = self._capsys.readouterr().out
            assert "Usage: neuroevo" in output
            return output
        command = " ".join(arguments)
        with pytest.MonkeyPatch.context() as patch:
            if "hydra.sweep.dir" not in command or "experiment=" in command:  # else a later block may read every job
                plan_jobs = GridSweeper._plan_jobs
                patch.setattr(GridSweeper, "_plan_jobs", lambda *inputs: itertools.islice(plan_jobs(*inputs), 2))
            self._run_cli(*(reduce_command(arguments[1:]) if self._is_reduced else arguments[1:]))
        output = self._capsys.readouterr().out
        if "task=show" in arguments:
            assert "game.agents" in output, command
        else:
            [report] = re.findall(r"^Report: +(.*)", output, re.M)
            assert neuroevo.load(Path(report).parent).config, command
            assert not self._is_complete or "data:image/png" in Path(report).read_text("utf-8"), command
        return output

    def run_tensorboard(self, arguments):
        log_directory = Path(arguments[arguments.index("--logdir") + 1])
        directories = {path.parent for path in log_directory.rglob("events.out.*")}
        expected = {str(path.relative_to(log_directory)): set(read_scalars(path)) for path in directories}
        assert any("attendance" in tags for tags in expected.values())
        if self._is_complete:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with serve_tensorboard(arguments) as url, opener.open(f"{url}/data/plugin/scalars/tags") as response:
                assert {run: set(tags) for run, tags in json.load(response).items()} == expected

    def run_script(self, arguments):
        script = ROOT / arguments[1]
        assert script.is_file()
        if self._is_complete:
            is_sweep = "hydra/sweeper=cre" in arguments
            overrides = ["hydra.sweeper.iterations=1", "hydra.sweep.dir=runs/app"] if is_sweep else []
            command = [sys.executable, script, *arguments[2:], *overrides]
            process = subprocess.run(command, capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS)
            assert process.returncode == 0, process.stderr
            assert read_summary("runs/app")["parameters"]["mutation"]["relevant"] if is_sweep else process.stdout

    def run_benchmark(self, arguments):
        """Check only the part names: a benchmark takes minutes and needs the peer libraries."""
        assert set(arguments[arguments.index("scripts/benchmark.py") + 1 :]) <= find_benchmark_parts()

    def run_installation(self, arguments):
        """Run nothing: an installation needs a package index, and would change the environment under test."""

    def run_project_script(self, arguments):
        """Check only that the script exists: it installs the project or starts these tests."""
        assert (ROOT / arguments[0]).is_file()


@pytest.fixture
def create_runner(run_cli, capsys, working_directory, monkeypatch):
    """Returns PageRunners whose directory has the examples, as a clone does, and is on the import path."""
    shutil.copytree(ROOT / "docs/examples", "docs/examples", ignore=shutil.ignore_patterns("__pycache__"))
    sys.path.insert(0, str(working_directory))
    texts = (page.read_text("utf-8") for page in MANUAL_PAGES)
    paths = [*Path("docs/examples").iterdir(), *(block.file_name for text in texts for block in find_blocks(text))]
    module_names = {Path(path).stem for path in paths if str(path).endswith(".py")}
    for name in module_names:  # another test may have imported a module of that name from elsewhere
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield functools.partial(PageRunner, run_cli, capsys)
    for name in module_names:
        sys.modules.pop(name, None)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


PAGES_WITH_BLOCKS = [page for page in MANUAL_PAGES if "```" in page.read_text("utf-8")]


@parametrize_pages(PAGES_WITH_BLOCKS)
def test_page_runs_without_reports(page, create_runner, monkeypatch, no_reports):
    reduce_python_calls(monkeypatch)
    runner = create_runner(is_complete=False)
    for block in find_blocks(page.read_text("utf-8")):
        runner.run_block(block)


@pytest.mark.slow
@parametrize_pages([page for page in PAGES_WITH_BLOCKS if page != TUTORIAL])
def test_page_runs_with_reports(page, create_runner, monkeypatch):
    reduce_python_calls(monkeypatch)
    runner = create_runner(is_complete=True)
    for block in find_blocks(page.read_text("utf-8")):
        runner.run_block(block)


@pytest.mark.slow
def test_tutorial_output_matches_page(create_runner):
    """Runs the tutorial at its full size. Digits depend on the machine, so the statements about them are checked."""

    def mask_numbers(text):
        return {" ".join(re.sub(f"{NUMBER}|yes|not shown", "#", line).split()) for line in text.splitlines() if line}

    runner = create_runner(is_complete=True, is_reduced=False)
    for block in find_blocks(TUTORIAL.read_text("utf-8")):
        runner.run_block(block)
        if block.language == "text":
            assert mask_numbers(block.source) <= mask_numbers(runner.output)

    first, small_bar = (neuroevo.load(f"runs/{name}").summary["mean"] for name in ("first", "small_bar"))
    assert 57 < first["attendance_mean"] < 60
    assert first["attendance_std"] == pytest.approx(first["coin_toss_std"], rel=0.15)
    assert 40 < small_bar["attendance_mean"] < 43
    assert small_bar["crowded_share"] > 0.5
    deviations = runner.namespace["sweep"].table.groupby("game.sampling")["attendance_std"]
    assert deviations.min()["latest"] > 1.5 * deviations.max()["whole"]
    response = runner.namespace["effect"].response.loc["attendance"]
    assert not response["difference"][:100].any()
    assert response["treatment"][100] < 10
    assert response["treatment"][-20:].mean() < 40
    calibration = neuroevo.load("runs/calibration")
    ranking = list(calibration.table["relevance"].sort_values().index.str.removeprefix("evolution."))
    assert (ranking[0], set(ranking[-2:])) == ("connectivity", {"innovation_rate", "innovation_size"})
    assert (calibration.table["bits"] < 1).all()
    assert (calibration.table["fit"] > 0.9).all()
    check = {name: entry["mean"] for name, entry in calibration.findings["check"].items()}
    assert min(check, key=check.get) == "random"


@pytest.mark.slow
def test_relevance_of_csv_example_matches_page(create_runner, no_reports):
    runner = create_runner(is_complete=False)
    for block in find_blocks((ROOT / "docs/relevance-tables.md").read_text("utf-8")):
        if block.language == "python":
            runner.run_block(block)
    relevance = runner.namespace["result"].table["relevance"]
    assert relevance.idxmax() == "rate"
    assert relevance[["optimizer", "dropout"]].tolist() == pytest.approx([0.5, 0], abs=0.1)


@pytest.mark.parametrize("arguments", find_inline_commands("neuroevo"), ids=" ".join)
def test_inline_command_runs(arguments, create_runner, no_reports):
    assert create_runner(is_complete=False).run_neuroevo(arguments)


def test_inline_benchmark_parts_exist():
    parts = {part for arguments in find_inline_commands(r"scripts/benchmark\.py") for part in arguments[1:]}
    assert parts
    assert parts <= find_benchmark_parts()


@pytest.mark.parametrize("text", ["```sh\nrsync runs backup\n```", "```yaml\nsteps: 3\n```", "```\nneuroevo\n```"])
def test_block_of_unknown_kind_is_rejected(text, create_runner):
    [block] = find_blocks(text)
    with pytest.raises(ValueError, match="No test runs"):
        create_runner(is_complete=False).run_block(block)


@parametrize_pages(MANUAL_PAGES)
def test_every_block_is_found_and_saved_files_are_used(page):
    text = page.read_text("utf-8")
    blocks = find_blocks(text)
    assert 2 * len(blocks) == len(re.findall("```|~~~", text))
    for index, block in enumerate(blocks):
        if block.file_name:
            name = Path(block.file_name).stem
            assert any(re.search(rf"(from |=){name}\b", later.source) for later in blocks[index + 1 :]), name
            example = ROOT / "docs/examples" / block.file_name
            assert not example.exists() or example.read_text("utf-8") == block.source


@parametrize_pages(MANUAL_PAGES)
def test_links_and_python_names_resolve(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", remove_blocks(text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", remove_blocks(target.read_text("utf-8")), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings}, path
    assert set(re.findall(r"`neuroevo\.(\w+)", text)) <= set(neuroevo.__all__)
