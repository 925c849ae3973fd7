"""Counter-based random numbers: a draw is a hash of its row's key, its purpose, its step and its position.

There is no generator state, so chunking, threads, devices and resuming cannot change a draw.
The hash is SplitMix64 (Steele, Lea and Flood 2014).
"""

import functools
import hashlib
from collections.abc import Callable, Iterable

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from neuroevo.core.batching import split_range
from neuroevo.core.tracing import build_host_input, is_tracing

SETUP_STEP = -1  # the step index during a game's `start`
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_PREFETCH_ELEMENTS = 2**17  # small draws are hashed for several steps at once, up to this many numbers
_MAX_PREFETCH_STEPS = 64
_MAX_UNSPLIT_ELEMENTS = 2**20


def _to_int64(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def derive_key(*labels: object) -> int:
    """Return a signed 64-bit key that depends only on the text of `labels`."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


_derive_purpose_key = functools.lru_cache(maxsize=4096)(derive_key)


def derive_replicate_keys(seed: int, replicates: Iterable[int]) -> list[int]:
    """Return the random key of each of the `replicates`, given by index, of a run with `seed`."""
    return [derive_key(seed, replicate) for replicate in replicates]


def apply_splitmix64_(words: Int[Tensor, "*shape"]) -> Int[Tensor, "*shape"]:
    """Apply SplitMix64's finalizer to the int64 `words` in place and return them. Masks make the shifts unsigned."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        words ^= (words >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if multiplier:
            words *= _to_int64(multiplier)
    return words


def as_uniform(bits: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Return the int32 `bits` as uniform float32 values strictly between 0 and 1."""
    return (bits >> 9).float().mul_(2.0**-23).add_(0.5 + 2.0**-24)


def as_normal(bits: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Return the int32 `bits` as standard normal float32 values."""
    return as_uniform(bits).mul_(2).sub_(1).erfinv_().mul_(2**0.5)


def as_bits(bits: Int[Tensor, "*shape"]) -> Int[Tensor, "*shape"]:
    """Return the int32 `bits` unchanged: the transform for raw draws."""
    return bits


def as_integer(bits: Int[Tensor, "*shape"]) -> Int[Tensor, "*shape"]:
    """Return the int32 `bits` as int64 values from 0 to 2^31 - 1."""
    return (bits & 2**31 - 1).long()


class CounterRNG:
    """The random number generator of a batch of rows on `device`, with one of `keys` for each row."""

    def __init__(self, keys: list[int], device: torch.device) -> None:
        self.keys = keys
        self.device = device
        # A tensor, because the compiler would treat a product with a constant as an index, which must not overflow.
        self._gamma = torch.tensor(_to_int64(_GOLDEN_GAMMA), device=device)
        self._keys = torch.tensor(keys, dtype=torch.int64, device=device)[:, None]
        self._call_counts: dict[tuple[str, int], int] = {}
        self._prefetched: dict[object, tuple[int, tuple[Tensor, ...]]] = {}
        self.set_step(SETUP_STEP)

    def set_step(self, index: int) -> None:
        """Make the following draws those of the step `index`, and set `clock` to it."""
        self.index = index
        self.clock: Int[Tensor, ""] = build_host_input(self._build_scalar, max(index, 0), is_constant=False)
        self._call_counts.clear()

    def _build_scalar(self, value: int) -> Int[Tensor, ""]:
        return torch.full((), value, device=self.device)

    def draw_values(
        self, purpose: str, shape: tuple[int, ...], transform: Callable[[Tensor], Tensor], offset: int = 0
    ) -> Shaped[Tensor, "rows *shape"]:
        """Return (rows, *shape) draws for `purpose` at this step, which `transform` makes from 32 random bits each.

        `offset` is the position of the first draw in the row's sequence. A repeated call returns new draws.
        """
        call_index = self._call_counts[purpose, offset] = self._call_counts.get((purpose, offset), -1) + 1
        cache_key = (purpose, call_index, offset, shape, transform)
        start, block = (0, ()) if is_tracing() else self._prefetched.get(cache_key, (0, ()))
        if not 0 <= self.index - start < len(block):
            count = torch.Size(shape).numel()
            max_steps = 1 if self.index == SETUP_STEP or is_tracing() else _MAX_PREFETCH_STEPS
            steps = max(1, min(max_steps, _PREFETCH_ELEMENTS // max(1, count * len(self.keys))))
            key = _derive_purpose_key(purpose, call_index)
            if count * len(self.keys) > _MAX_UNSPLIT_ELEMENTS and self.device.type == "cpu" and not is_tracing():
                return self._draw_in_blocks(key, offset, count, transform).view(len(self.keys), *shape)
            bits = self._hash_counters(self._keys, key, steps, offset, count)
            start, block = self.index, transform(bits).reshape(steps, len(self.keys), *shape).unbind()
            if steps > 1:
                self._prefetched[cache_key] = start, block
        return block[self.index - start]

    def _draw_in_blocks(
        self, key: int, offset: int, count: int, transform: Callable[[Tensor], Tensor]
    ) -> Shaped[Tensor, "rows count"]:
        """Return `count` draws for each row, hashed in blocks whose temporaries stay in the CPU's cache."""
        values = transform(self._keys.new_empty(0, dtype=torch.int32)).new_empty(len(self.keys), count)
        for rows in split_range(range(len(self.keys)), _PREFETCH_ELEMENTS // count):
            row_keys = self._keys[rows.start : rows.stop]
            for columns in split_range(range(count), _PREFETCH_ELEMENTS):
                bits = self._hash_counters(row_keys, key, 1, offset + columns.start, len(columns))
                values[rows.start : rows.stop, columns.start : columns.stop] = transform(bits)[0]
        return values

    def _hash_counters(
        self, row_keys: Int[Tensor, "rows 1"], key: int, steps: int, offset: int, count: int
    ) -> Int[Tensor, "steps rows count"]:
        positions = torch.arange((offset % 2 + count + 1) // 2, device=self.device)
        # The offset is an input, so that the shards of a society share their compiled code.
        positions += build_host_input(self._build_scalar, offset // 2, is_constant=True)
        positions *= self._gamma
        clock_offsets = (SETUP_STEP, 0) if self.index == SETUP_STEP else (0, steps)
        indices = torch.arange(*clock_offsets, device=self.device).add_(self.clock)[:, None, None]
        words = apply_splitmix64_((row_keys + indices * (self._gamma << 32)).add_(key) + positions)
        return words.view(torch.int32)[..., offset % 2 : offset % 2 + count]
