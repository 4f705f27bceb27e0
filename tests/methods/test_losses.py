import numpy as np
import pytest
import torch

from confshape import losses
from confshape.errors import InputError
from confshape.methods.objectives import OBJECTIVES, USES_MATRIX

LOGITS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
TARGETS = torch.tensor([0, 1, 1, 3, 0, -100])
MATRIX = np.eye(4) + 0.05 * np.tri(4)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_is_a_loss(name):
    loss = getattr(losses, name.replace("-", "_"))
    matrix = MATRIX if name in USES_MATRIX else None
    one_hot = torch.eye(4)[TARGETS[:5]]
    total, count = OBJECTIVES[name].loss(LOGITS[:5].T, one_hot.T, torch.tensor(MATRIX).float())
    torch.testing.assert_close(loss(LOGITS, TARGETS, matrix, reduction="sum"), total)
    with torch.autocast("cpu"):
        torch.testing.assert_close(loss(LOGITS, TARGETS, matrix), total / count)
    assert loss(LOGITS.half(), TARGETS).dtype == torch.float32
    assert loss(LOGITS[:0], TARGETS[:0]) == 0


def test_the_module_lists_its_losses_and_has_no_others():
    assert "log_bilinear" in dir(losses) and not hasattr(losses, "trilinear")


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cross_entropy_is_pytorchs(reduction):
    torch.testing.assert_close(
        losses.cross_entropy(LOGITS, TARGETS, reduction=reduction),
        torch.nn.functional.cross_entropy(LOGITS, TARGETS, reduction=reduction),
    )


def test_the_matrix_may_be_a_list_an_array_or_a_tensor():
    forms = (MATRIX.tolist(), MATRIX, torch.tensor(MATRIX))
    assert len({losses.confusion(LOGITS, TARGETS, matrix).item() for matrix in forms}) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.confusion(LOGITS[0], TARGETS), r"\[batch, classes\]"),
        (lambda: losses.confusion(LOGITS, TARGETS[:3]), r"shape \[6\]"),
        (lambda: losses.confusion(LOGITS, TARGETS.float()), "integer"),
        (lambda: losses.confusion(LOGITS, TARGETS.abs()), "between 0 and 3, but one is 100"),
        (lambda: losses.confusion(LOGITS, TARGETS, np.eye(3)), "4 rows of 4"),
        (lambda: losses.confusion(LOGITS, TARGETS, -torch.eye(4)), "not negative"),
        (lambda: losses.confusion(LOGITS, TARGETS, reduction="none"), "'mean' or 'sum'"),
        (lambda: losses.square(LOGITS, TARGETS, MATRIX), "extended-square does"),
        (lambda: losses.Loss("confusoin"), "Did you mean 'confusion'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
