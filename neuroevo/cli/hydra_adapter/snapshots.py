"""A Hydra config loader that reads each file once, so that later edits do not affect a running sweep."""

import copy
from collections.abc import Callable
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig

from neuroevo.cli.yaml_files import NumberLiteral


class SnapshotSource(ConfigSource):
    """A wrapper of `source` that caches the result of every query, also across pickling. See Hydra's ConfigSource."""

    def __init__(self, source: ConfigSource) -> None:
        self.provider, self.path = source.provider, source.path
        self.ambiguous_numbers: list[NumberLiteral] = []
        self._source = source
        self._cache: dict[tuple[Any, ...], Any] = {}

    def scheme(self) -> str:  # type: ignore[override]
        return self._source.scheme()

    def load_config(self, config_path: str) -> ConfigResult:
        # Hydra modifies the result.
        return copy.deepcopy(self._call_once(self._read_config, self._normalize_file_name(config_path)))

    def is_group(self, config_path: str) -> bool:
        return self._call_once(self._source.is_group, config_path)

    def is_config(self, config_path: str) -> bool:
        return self._call_once(self._source.is_config, config_path)

    def available(self) -> bool:
        return self._call_once(self._source.available)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return self._call_once(self._source.list, config_path, results_filter)

    def _read_config(self, file_name: str) -> ConfigResult:
        return self._source.load_config(file_name)

    def _call_once[T](self, method: Callable[..., T], *arguments: Any) -> T:
        key = (method.__name__, *arguments)
        if key not in self._cache:
            self._cache[key] = method(*arguments)
        result: T = self._cache[key]
        return result


class SnapshotRepository(ConfigRepository):
    """The sources on `search_path`, each wrapped once in `source_class`."""

    def __init__(self, search_path: ConfigSearchPath, source_class: type[SnapshotSource]) -> None:
        self.snapshots: dict[tuple[str, str], SnapshotSource] = {}
        self._source_class = source_class
        super().__init__(search_path)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.sources = [
            source  # the ConfigStore is in memory, and launchers pickle it
            if source.scheme() == "structured"
            else self.snapshots.setdefault((source.provider, source.full_path()), self._source_class(source))
            for source in self.sources
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> SnapshotRepository:
        """Hydra copies the repository for each composition. The copies must share their snapshots."""
        return copy.copy(self)


class SnapshotConfigLoader(ConfigLoaderImpl):
    """A loader that reads each file on `config_search_path` once. Launchers pickle it, with the contents, into jobs."""

    _source_class = SnapshotSource
    _repository_class = SnapshotRepository

    def __init__(self, config_search_path: ConfigSearchPath) -> None:
        self.config_search_path = config_search_path
        self.repository = self._snapshot = self._repository_class(config_search_path, self._source_class)

    def get_ambiguous_numbers(self) -> list[NumberLiteral]:
        """Return the literals such as 1.000 in the files read so far."""
        return [literal for source in self._snapshot.snapshots.values() for literal in source.ambiguous_numbers]

    def is_config_group(self, key: str, config: DictConfig) -> bool:
        """Return whether `key` names a config group on the search path of the composed `config`."""
        _, repository = self._parse_overrides_and_create_caching_repo(
            config.hydra.job.config_name, list(config.hydra.overrides.hydra)
        )
        return repository.group_exists(key)


def create_snapshot_loader(loader: ConfigLoader | None = None) -> SnapshotConfigLoader:
    """Return `loader` (by default the running application's) if it keeps snapshots, or an equivalent one that does."""
    loader = loader or GlobalHydra.instance().config_loader()
    return loader if isinstance(loader, SnapshotConfigLoader) else SnapshotConfigLoader(loader.get_search_path())
