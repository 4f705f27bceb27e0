"""The Triton kernels.

Activations are [members, units, samples], with the samples padded to whole blocks. The last axis of every
grid is the member, and a program returns at once unless its member is among the first `active_count`.
No kernel uses atomics, so results repeat exactly.
"""
