"""Classic objective functions of (..., dimension) tensors, each with a minimum of 0."""

import math

import torch


def evaluate_sphere(points):
    return points.square().sum(-1)


def evaluate_ellipsoid(points):
    """The condition number is 10^6."""
    return (points.square() * torch.logspace(0, 6, points.shape[-1], dtype=points.dtype)).sum(-1)


def evaluate_rotated_ellipsoid(points):
    matrix = torch.randn(points.shape[-1], points.shape[-1], generator=torch.Generator().manual_seed(0))
    return evaluate_ellipsoid(points @ torch.linalg.qr(matrix.to(points.dtype)).Q)


def evaluate_rosenbrock(points):
    return (100 * (points[..., 1:] - points[..., :-1] ** 2) ** 2 + (1 - points[..., :-1]) ** 2).sum(-1)


def evaluate_rastrigin(points):
    return (points.square() + 10 - 10 * torch.cos(2 * math.pi * points)).sum(-1)
