"""The distribution of a sweep's jobs over GPUs, with a stand-in for the devices."""

import torch

from neuroevo.cli.gpu_claims import claim_gpu


def test_concurrent_jobs_claim_different_gpus(monkeypatch, tmp_path):
    selected = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", selected.append)
    with claim_gpu("auto", tmp_path):
        with claim_gpu("cuda", tmp_path), claim_gpu("cpu", tmp_path), claim_gpu("cuda:0", tmp_path):
            assert selected == [0, 1]
        with claim_gpu("cuda", tmp_path):
            assert selected == [0, 1, 1]
