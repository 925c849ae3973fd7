"""The built-in games by the names that the command line uses."""

from neuroevo.config.errors import ConfigError
from neuroevo.games.base import Game
from neuroevo.games.dilemma import Dilemma
from neuroevo.games.economy import Economy
from neuroevo.games.elfarol import ElFarol
from neuroevo.games.minority import Minority
from neuroevo.games.oligopoly import Oligopoly

GAMES: dict[str, type[Game]] = {
    "elfarol": ElFarol,
    "minority": Minority,
    "economy": Economy,
    "oligopoly": Oligopoly,
    "dilemma": Dilemma,
}


def as_game(game: Game | str) -> Game:
    """Return `game` itself, or the built-in game of that name with its defaults."""
    if isinstance(game, Game):
        return game
    if isinstance(game, str) and game in GAMES:
        return GAMES[game]()
    raise ConfigError("game", f"={game!r}: must be an instance of neuroevo.Game, or one of {', '.join(GAMES)}")
