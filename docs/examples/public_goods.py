"""A public-goods game on a network: every agent hosts one pool, which it shares with its neighbours."""

import neuroevo


class PublicGoods(neuroevo.RewardGame):
    """A contributor pays 1 into each of its pools. A pool is multiplied by `factor` and split among its members."""

    agents: neuroevo.Count = 400
    factor: neuroevo.Positive = 4.5
    network: neuroevo.Network = neuroevo.Lattice(neighborhood="von_neumann")
    evolution: neuroevo.Evolution = neuroevo.SocialEvolution(rule="fermi", temperature=0.5, sigma=0)

    def start(self, step):
        return {"society": self.society(step), "network": self.network.build_adjacency(step)}

    def play(self, state, step):
        network, contribution = state["network"], (state["society"].act() > 0.5).float()
        pool_size = network.degree + 1
        share = step.read(self.factor) * (contribution + network.sum_neighbors(contribution)) / pool_size
        payoff = share + network.sum_neighbors(share) - contribution * pool_size
        state["society"].reward(payoff)
        return {"contribution": contribution, "payoff": payoff}
