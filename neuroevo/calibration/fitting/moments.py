"""The moments of a batch of series, and their sampling spread in observed data."""

import math
from collections.abc import Callable, Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.fitting.observed import Series
from neuroevo.config.errors import ConfigError

MomentFunction = Callable[[Series], Mapping[str, Tensor]]
"""Maps each observed metric's float64 series, of shape (rows, steps), to named moments of shape (rows,)."""
_MAX_LAG = 5
_RESAMPLE_BATCHES, _RESAMPLE_ROWS = 8, 32
_FALLBACK_SPREAD = 0.01  # as a fraction of the moment, or of 1 if that is larger


def compute_default_moments(series: Series) -> dict[str, Float[Tensor, " rows"]]:
    """Return the mean, standard deviation and first autocorrelations of each of `series`, without its NaN values.

    A constant series has autocorrelations of 0.
    """
    moments: dict[str, Tensor] = {}
    for name, values in series.items():
        mean = values.nanmean(1)
        centered = values - mean[:, None]
        variance, squares = centered.square().nanmean(1), centered.square().nansum(1)
        moments |= {f"{name}/mean": mean, f"{name}/std": variance.sqrt()}
        for lag in range(1, min(_MAX_LAG, values.shape[1] // 4) + 1):
            products = (centered[:, lag:] * centered[:, :-lag]).nansum(1)
            is_constant = variance.sqrt() <= 1e-12 * mean.abs()
            moments[f"{name}/autocorrelation_{lag}"] = torch.where(is_constant, 0, products / squares)
    return moments


class ObservedMoments:
    """The moments that `function` gives for the one row of `series`, and their standard errors.

    The errors come from a circular block bootstrap with blocks of sqrt(steps) values. Raises ConfigError with the key
    `moments` if `function` does not return finite moments of the right shape.
    """

    def __init__(self, function: MomentFunction, series: Series) -> None:
        self._function = function
        self.names = list(self._call_function(series))
        self.values: Float[Tensor, " moments"] = self.compute_moments(series)[0]
        for name, value in zip(self.names, self.values.tolist(), strict=True):
            if not math.isfinite(value):
                raise ConfigError("moments", f": {name} is {value} for the observed data, but must be finite")
        spreads = self._estimate_spreads(series)
        is_constant = ~(spreads > 1e-12 * self.values.abs())
        self.spreads = torch.where(is_constant, _FALLBACK_SPREAD * self.values.abs().clamp(min=1), spreads)
        self.notes = []
        if names := [name for name, flag in zip(self.names, is_constant, strict=True) if flag]:
            self.notes.append(
                f"Resampling the observed data does not change {', '.join(names)}, so the distance takes the spread to "
                f"be {_FALLBACK_SPREAD:.0%} of the value, and at least {_FALLBACK_SPREAD}."
            )

    def compute_moments(self, series: Series) -> Float[Tensor, "rows moments"]:
        """Return the moments of each row of `series`, in the order of `names`."""
        moments = self._call_function(series)
        if moments.keys() != set(self.names):
            raise ConfigError("moments", f" must always return the same names: {self.names} became {list(moments)}")
        return torch.stack([moments[name].detach().double() for name in self.names], 1)

    def standardize_moments(self, moments: Float[Tensor, "*rows moments"]) -> Float[Tensor, "*rows moments"]:
        """Return the differences of `moments` from the observed ones, in standard errors."""
        return (moments - self.values) / self.spreads

    def _call_function(self, series: Series) -> Mapping[str, Tensor]:
        row_count = len(next(iter(series.values())))
        try:
            moments = self._function({name: values.clone() for name, values in series.items()})
        except KeyError as error:
            raise ConfigError("moments", f" reads {error}, but the observed metrics are {', '.join(series)}") from error
        if not (isinstance(moments, Mapping) and moments and all(isinstance(name, str) for name in moments)):
            raise ConfigError("moments", f" must return a dict of tensors by name, not {type(moments).__name__}")
        for name, value in moments.items():
            if not isinstance(value, Tensor) or value.shape != (row_count,):
                actual = tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
                raise ConfigError("moments", f": {name} must be a tensor of shape (rows={row_count},), not {actual}")
        return moments

    def _estimate_spreads(self, series: Series) -> Float[Tensor, " moments"]:
        length, generator = next(iter(series.values())).shape[1], torch.Generator().manual_seed(0)
        block_length, batches = math.isqrt(length), []
        for _ in range(_RESAMPLE_BATCHES):
            starts = torch.randint(length, (_RESAMPLE_ROWS, math.ceil(length / block_length), 1), generator=generator)
            indices = (starts + torch.arange(block_length)).flatten(1)[:, :length] % length
            batches.append(self.compute_moments({name: values[0, indices] for name, values in series.items()}))
        samples = torch.cat(batches).nan_to_num(math.nan, math.nan, math.nan)
        return (samples - samples.nanmean(0)).square().nanmean(0).sqrt()
