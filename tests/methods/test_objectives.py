import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from confshape.methods.objectives import COST_SHARE, OBJECTIVES, USES_MATRIX

LOSSES = {name: objective.loss for name, objective in OBJECTIVES.items()}
every_objective = pytest.mark.parametrize("name", OBJECTIVES)


def problem(seed=0, members=3, classes=4, batch=12, scale=2.0):
    """Logits, targets and user matrices of a stack. Label `classes` is a masked sample."""
    rng = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(members, classes, batch, generator=rng, dtype=torch.float64)
    labels = torch.randint(classes + 1, (members, batch), generator=rng)
    targets = torch.nn.functional.one_hot(labels, classes + 1)[..., :classes].mT.double()
    return logits, targets, torch.rand(members, classes, classes, generator=rng, dtype=torch.float64)


def loss_and_gradient(objective, logits, targets, matrix):
    logits = logits.clone().requires_grad_()
    loss, _ = objective(logits, targets, matrix)
    loss.sum().backward()
    return loss.detach(), logits.grad


def literal_confusion(logits, targets, matrix):
    """Equation 13.29 cell by cell, for a stack."""
    log_y = logits.log_softmax(-2)
    losses = [
        -sum(u[i] @ y[:, t[i] > 0].logsumexp(1) for i in range(len(u)) if t[i].any()) + 0 * y.sum()
        for y, t, u in zip(log_y, targets, matrix, strict=True)
    ]
    return torch.stack(losses), None


@every_objective
class TestContract:
    def test_has_a_one_line_description(self, name):
        assert len(LOSSES[name].__doc__.splitlines()) == 1

    def test_gradient_matches_finite_differences(self, name):
        logits, targets, matrix = problem(members=2, batch=5)
        assert torch.autograd.gradcheck(
            lambda z: LOSSES[name](z, targets, matrix)[0], logits.requires_grad_()
        )

    def test_a_member_of_a_stack_is_as_it_would_be_alone_without_its_masked_samples(self, name):
        logits, targets, matrix = problem()
        losses, counts = LOSSES[name](logits, targets, matrix)
        for m, kept in enumerate(targets.sum(-2) > 0):
            alone = LOSSES[name](logits[m][:, kept], targets[m][:, kept], matrix[m])
            torch.testing.assert_close((losses[m], counts[m]), alone)

    def test_takes_targets_as_an_expanded_view(self, name):
        logits, targets, matrix = problem()
        view = targets[0].expand_as(logits)
        torch.testing.assert_close(
            LOSSES[name](logits, view, matrix), LOSSES[name](logits, view.contiguous(), matrix)
        )

    def test_a_fully_masked_batch_gives_nothing(self, name):
        logits, targets, matrix = problem(scale=1e4)
        loss, gradient = loss_and_gradient(LOSSES[name], logits, 0 * targets, matrix)
        assert not loss.any() and not gradient.any()
        assert not LOSSES[name](logits, 0 * targets, matrix)[1].any()

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
    @pytest.mark.parametrize("saturated", [False, True])
    def test_low_precision_agrees_with_double(self, name, dtype, saturated):
        logits, targets, matrix = problem(batch=6)
        if saturated:
            logits = torch.where(logits == logits.amax(-2, keepdim=True), 1e4, -1e4)
        narrow = [tensor.to(dtype) for tensor in (logits, targets, matrix)]
        loss, gradient = loss_and_gradient(LOSSES[name], *narrow)
        exact, exact_gradient = loss_and_gradient(LOSSES[name], *(t.double() for t in narrow))
        torch.testing.assert_close(loss.double(), exact, rtol=1e-2, atol=1e-3)
        torch.testing.assert_close(gradient.double(), exact_gradient, rtol=1e-2, atol=5e-3)

    def test_reads_the_matrix_only_if_listed(self, name):
        logits, targets, matrix = problem()
        same = torch.equal(*(LOSSES[name](logits, targets, u)[0] for u in (matrix, matrix.mT)))
        assert same != (name in USES_MATRIX)

    def test_needs_no_values_on_the_host(self, name):
        loss, _ = loss_and_gradient(LOSSES[name], *(tensor.to("meta") for tensor in problem()))
        assert loss.shape == (3,)

    def test_with_the_identity_a_step_favours_the_actual_class(self, name):
        eye = torch.eye(4)
        _, gradient = loss_and_gradient(LOSSES[name], torch.zeros(4, 4), eye, eye)
        assert torch.equal(gradient < 0, eye.bool())


@pytest.mark.parametrize("name", sorted(USES_MATRIX))
def test_a_zero_cell_is_pushed_down_harder_than_one_on_the_floor(name):
    matrix = torch.tensor([[1, 0.1, 0], [0.1, 1, 0.1], [0.1, 0.1, 1]])
    _, gradient = loss_and_gradient(LOSSES[name], torch.zeros(3, 3), torch.eye(3), matrix)
    assert gradient[2, 0] > gradient[1, 0]


def test_confusion_gradient_is_equation_13_33():
    rng = torch.Generator().manual_seed(0)
    x = torch.randn(30, 6, generator=rng, dtype=torch.float64)
    w = torch.randn(4, 6, generator=rng, dtype=torch.float64).requires_grad_()
    u = torch.rand(4, 4, generator=rng, dtype=torch.float64)
    t = torch.nn.functional.one_hot(torch.arange(30) % 4).double().T
    LOSSES["confusion"](w @ x.T, t, u)[0].backward()

    y = (x @ w.detach().T).softmax(1)
    ratio = u / (t @ y)
    bracket = torch.einsum("ij,in,nj->n", ratio, t, y)[:, None] - torch.einsum("ik,in->nk", ratio, t)
    torch.testing.assert_close(w.grad, torch.einsum("nd,nk,nk->kd", x, y, bracket))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 20), st.sampled_from([1.0, 100.0, 1e4]))
def test_confusion_is_equation_13_29_over_the_classes_present(seed, classes, batch, scale):
    arrays = problem(seed, 2, classes, batch, scale)
    torch.testing.assert_close(
        loss_and_gradient(LOSSES["confusion"], *arrays), loss_and_gradient(literal_confusion, *arrays)
    )
    assert torch.equal(LOSSES["confusion"](*arrays)[1], arrays[1].any(-1).sum(-1).double())


@pytest.mark.parametrize("plain", ["cross-entropy", "square"])
def test_extended_forms_with_the_identity_are_the_plain_forms(plain):
    arrays = (*problem()[:2], torch.eye(4).double())
    torch.testing.assert_close(LOSSES[f"extended-{plain}"](*arrays), LOSSES[plain](*arrays))


@pytest.mark.parametrize(
    ("name", "exposure"), [("bilinear", lambda y: y), ("log-bilinear", lambda y: -(1 - y).log())]
)
def test_bilinear_forms_charge_each_cell_its_regret(name, exposure):
    y = torch.tensor([0.2, 0.7, 0.1])
    matrix = torch.tensor([[2, 0.5, 0], [0, 1, 0], [0, 0, 1]])
    loss, _ = LOSSES[name](y.log()[:, None], torch.eye(3)[:, :1], matrix)
    cost = torch.tensor([0, 1.5, 2]) @ exposure(y)
    torch.testing.assert_close(loss, COST_SHARE * cost - (1 - COST_SHARE) * y[0].log())


def test_the_table_loads_without_pytorch():
    code = "import sys, confshape.methods.objectives; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
