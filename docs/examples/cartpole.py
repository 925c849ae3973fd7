"""Evolve a CartPole controller in a batched simulation, then score it in Gymnasium's own environment."""

import math

import gymnasium
import torch

import neuroevo

CART_MASS, POLE_MASS, HALF_LENGTH, GRAVITY, FORCE, TIME_STEP = 1.0, 0.1, 0.5, 9.8, 10.0, 0.02
MAX_POSITION, MAX_ANGLE, MAX_STEPS = 2.4, math.radians(12), 500

NETWORK = neuroevo.BoundPredictor(neuroevo.MLP(hidden=4, activation="tanh"), inputs=4, outputs=2)


def advance_carts(state, action):
    """Return the (..., 4) position, velocity, angle and angular velocity after a push left (0) or right (1)."""
    _, velocity, angle, spin = state.unbind(-1)
    total_mass, sin, cos = CART_MASS + POLE_MASS, angle.sin(), angle.cos()
    push = (FORCE * (2 * action - 1) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / total_mass
    angular_acceleration = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / total_mass))
    acceleration = push - POLE_MASS * HALF_LENGTH * angular_acceleration * cos / total_mass
    return state + TIME_STEP * torch.stack([velocity, acceleration, spin, angular_acceleration], -1)


def compute_loss(members, starts):
    """Return each member's mean loss over the (episodes, 4) `starts`: 1 for each lost step, and less for drifting."""
    state = starts.expand(*members.shape[:-1], -1, -1)
    is_upright, loss = torch.tensor(True), 0
    for _ in range(MAX_STEPS):
        state = advance_carts(state, NETWORK(members, state).argmax(-1))
        is_upright = is_upright & (state[..., 0].abs() <= MAX_POSITION) & (state[..., 2].abs() <= MAX_ANGLE)
        loss += torch.where(is_upright, 0.5 * state[..., 0].abs() / MAX_POSITION, 1)
    return loss.mean(-1)


def evolve_controller(seed=0, generations=20, episodes=16):
    """Return the weights of the best controller. Training starts are twice as far from rest as Gymnasium's."""
    populations = NETWORK.create_populations(1, neuroevo.CMAES(offspring=48, sigma=0.5), seed=seed)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(generations):
        starts = 0.2 * torch.rand(episodes, 4, generator=generator) - 0.1
        populations.tell(compute_loss(populations.ask(), starts))
    return populations.best[0]


def score_controller(weights, episodes=100):
    """Return the mean return of `weights` in CartPole-v1. 475 counts as solved, and 500 is the maximum."""
    environments = gymnasium.make_vec("CartPole-v1", episodes, vectorization_mode="sync")
    observations, _ = environments.reset(seed=0)
    returns, is_running = 0, True
    for _ in range(MAX_STEPS):
        observations, rewards, is_terminated, _, _ = environments.step(NETWORK(weights, observations).argmax(1).numpy())
        returns += rewards * is_running
        is_running &= ~is_terminated
    return returns.mean()


if __name__ == "__main__":
    print(f"Mean return over 100 episodes: {score_controller(evolve_controller()):.1f}")
