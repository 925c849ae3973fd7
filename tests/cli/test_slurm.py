import pytest

from neuroevo.cli.slurm import has_gpu_request


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"gpus_per_node": None, "gres": None, "cpus_per_gpu": 2}, False),
        ({"gpus_per_node": 0, "gres": "tmp:10G"}, False),
        ({"gres": "gpu:a100:1"}, True),
        ({"gpus_per_task": 1}, True),
        ({"additional_parameters": {"gpus": "h100:2"}}, True),
    ],
)
def test_gpu_request_is_detected(parameters, expected):
    assert has_gpu_request(parameters) is expected
