from torch import nn


def network(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, outputs))


def parabola(parameters):
    return {"validation/loss": (parameters["x"] - 1) ** 2}
