import hydra
from hydra.core.config_store import ConfigStore

ConfigStore.instance().store("app", {"x": 0.0, "size": 16, "api_token": "not-for-reports"})


@hydra.main(config_name="app", version_base="1.3")
def main(config):
    return abs(config.x - 0.3) + abs(config.size - 48) / 100


if __name__ == "__main__":
    main()
