"""The (mu + lambda) evolution strategy. Araújo and Lamb have lambda = mu."""

from typing import Any

from neuroevo.config.fields import Count
from neuroevo.evolution.mutation import GaussianMutation


class PlusSelection(GaussianMutation):
    """The parents have offspring by Gaussian mutation, and the best of parents and offspring survive."""

    offspring: Count | None = None
    """lambda, the offspring of each round; by default one for each parent."""

    def get_seed_fields(self) -> dict[str, Any]:
        """Return the field values as in version 0.1: without `table_bits`, and with an unset `bound` as 1.0."""
        fields = {name: value for name, value in self if name != "table_bits"}
        if self.offspring is None:
            del fields["offspring"]
        return fields | ({"bound": 1.0} if self.bound is None else {})
