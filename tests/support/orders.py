import torch

from confshape.training.streams import Purpose, RandomStreams


def draw_order(seed, epoch, sample_count):
    """The order in which a member reads its own samples."""
    draws = RandomStreams([seed], torch.device("cpu")).draw_integers(sample_count, Purpose.ORDER, epoch)
    return draws[0].argsort(stable=True)
