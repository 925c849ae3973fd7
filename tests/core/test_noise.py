"""The Gaussian noise table: distribution, variance by direction, and the width limit."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.linalg import matmul_toeplitz
from scipy.sparse.linalg import LinearOperator, eigsh

from neuroevo import Economy, PlusSelection, Populations, simulate
from neuroevo.core.noise import (
    MAX_TABLE_WIDTH,
    build_noise_table,
    gather_slices,
    get_table_bits,
    transform_to_gaussian_,
)

CPU = torch.device("cpu")


@pytest.mark.parametrize(("sigma", "bound"), [(1.0, 1.0), (0.1, 1.0), (5.0, 0.5)])
def test_table_noise_is_truncated_gaussian(sigma, bound):
    offsets = torch.arange(2 ** get_table_bits(3))
    noise = gather_slices(build_noise_table(3, 18, CPU, sigma, bound), offsets, 3)
    assert stats.kstest(noise[:, 1], stats.truncnorm(-bound / sigma, bound / sigma, scale=sigma).cdf).statistic < 1e-4
    assert noise.double().mean(0).abs().max() < 1e-6
    assert abs(torch.corrcoef(noise.T)[0, 1]) < 0.01
    uniform = gather_slices(build_noise_table(3, 18, CPU), offsets, 3)
    torch.testing.assert_close(transform_to_gaussian_(uniform, torch.tensor(sigma), torch.tensor(bound)), noise)


@pytest.mark.parametrize("width", [1024, 2048, MAX_TABLE_WIDTH])
def test_table_noise_has_even_variance_in_every_direction(width):
    """These are the widest slices of each table. A narrower slice's eigenvalues lie between theirs."""
    bits = get_table_bits(width)
    table = build_noise_table(width, bits, CPU, 1.0, 1.0)[: 2**bits].double()
    covariance = torch.fft.irfft(torch.fft.rfft(table).abs().square())[:width].numpy()
    operator = LinearOperator((width, width), lambda vector: matmul_toeplitz(covariance / covariance[0], vector))
    low, high = eigsh(operator, 2, which="BE", tol=1e-3, v0=np.ones(width), return_eigenvectors=False)
    assert 0.88 < low < 1 < high < 1.14


def test_noise_above_max_table_width_is_fresh():
    table, fresh = (
        Populations(torch.zeros(1, 30_000), PlusSelection(parents=1, noise=noise)).ask() for noise in ("table", "fresh")
    )
    assert torch.equal(table, fresh)
    assert Populations(torch.zeros(1, 2**23), PlusSelection(parents=1)).ask().isfinite().all()
    table, fresh = (
        simulate(
            Economy(agents=3, nonviable=5000, warmup=0, evolution={"innovation_rate": 1}).changed(change), steps=3
        ).steps
        for change in ({}, {"evolution.noise": "fresh"})
    )
    assert table.equals(fresh)
