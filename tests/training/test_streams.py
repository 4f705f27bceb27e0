from collections import Counter

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from confshape.training import streams
from confshape.training.streams import Purpose, RandomStreams

CPU = torch.device("cpu")


def test_draws_are_the_high_bits_of_splitmix64(monkeypatch):
    # The first outputs of the reference implementation for the seed 1234567.
    expected = 6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431
    monkeypatch.setattr(streams, "_hash_integers", lambda *values: values[0] if len(values) == 1 else 0)
    draws = RandomStreams([1234567], CPU).draw_integers(5, Purpose.ORDER, 0)
    assert (draws[0, 1:].numpy().view(np.uint32) >> 1).tolist() == [value >> 33 for value in expected]


@given(st.integers(0, 2**70), st.integers(0, 30), st.integers(0, 30), st.integers(0, 30))
def test_a_shuffle_permutes_its_range_whatever_the_width_and_the_other_seeds(seed, start, length, padding):
    stop = start + length

    def shuffle_range(seeds, width):
        table = torch.arange(width).expand(len(seeds), -1)
        stops = torch.full((len(seeds), 1), stop)
        return RandomStreams(seeds, CPU).shuffle_rows(table, start, stops, Purpose.ORDER, 3)[-1].tolist()

    row = shuffle_range([5, 6, seed], stop + padding)
    assert row[:start] + sorted(row[start:stop]) + row[stop:] == list(range(stop + padding))
    assert row[:stop] == shuffle_range([seed], stop)


def test_all_permutations_are_equally_likely_across_seeds_and_epochs():
    table = torch.arange(4).expand(20_000, -1)
    source = RandomStreams(range(len(table)), CPU)
    first, second = (
        source.shuffle_rows(table, 0, table[:, 3:] + 1, Purpose.ORDER, epoch) for epoch in (0, 1)
    )
    counts = Counter(map(tuple, torch.cat([first, second], 1).tolist()))
    assert len(counts) == 24**2
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
