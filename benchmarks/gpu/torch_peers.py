"""The pairwise paper's network in stock PyTorch, with CUDA graphs, `vmap` and `torch.compile`.

All data is on the device, each network reads its own batches, and the orders are drawn before the timing.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.gpu.steps import BATCH_SIZE, Workload
from confshape.training.plain import plain_module

STREAM_COUNT = 45
STEP_COUNT = 8
ROW_COUNT = 60_000


def create_data(workload: Workload) -> tuple[Tensor, Tensor, Tensor]:
    """Return images, labels, and the rows of each batch [members, steps, samples]."""
    x = torch.randint(256, (ROW_COUNT, *workload.shape), dtype=torch.uint8, device="cuda")
    y = torch.randint(2, (ROW_COUNT,), device="cuda")
    return x, y, torch.randint(ROW_COUNT, (workload.member_count, STEP_COUNT, BATCH_SIZE), device="cuda")


def create_weights(workload: Workload) -> list[Tensor]:
    module = plain_module(workload.architecture).to("cuda", memory_format=torch.channels_last)
    return [weight.detach() for weight in module.parameters()]


def compute_loss(weights: list[Tensor], images: Tensor, labels: Tensor) -> Tensor:
    # bfloat16 pays only where the channels fill the tensor cores.
    dtype = torch.bfloat16 if len(weights[0]) >= 8 else torch.float32
    first, first_bias, second, second_bias, hidden, hidden_bias, output, output_bias = (
        weight.to(dtype) for weight in weights
    )
    x = functional.conv2d(images.to(dtype) / 255, first, first_bias).relu()
    x = functional.max_pool2d(functional.conv2d(x, second, second_bias), 2).relu()
    x = functional.linear(x.permute(0, 2, 3, 1).flatten(1), hidden, hidden_bias).relu()
    return functional.cross_entropy(functional.linear(x, output, output_bias).float(), labels)


def update_adadelta(
    weights: list[Tensor], gradients: list[Tensor], squares: list[Tensor], moves: list[Tensor]
) -> None:
    torch._foreach_mul_(squares, 0.95)
    torch._foreach_addcmul_(squares, gradients, gradients, value=0.05)
    ratios = torch._foreach_add(moves, 1e-7)
    torch._foreach_div_(ratios, torch._foreach_add(squares, 1e-7))
    torch._foreach_sqrt_(ratios)
    torch._foreach_mul_(ratios, gradients)
    torch._foreach_mul_(moves, 0.95)
    torch._foreach_addcmul_(moves, ratios, ratios, value=0.05)
    torch._foreach_sub_(weights, ratios)


def create_step(is_vmapped: bool, is_compiled: bool) -> Callable[..., None]:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    compute_gradients = torch.func.grad(compute_loss)
    if is_vmapped:
        compute_gradients = torch.vmap(compute_gradients)

    def take_step(
        weights: list[Tensor], squares: list[Tensor], moves: list[Tensor], x: Tensor, y: Tensor, rows: Tensor
    ) -> None:
        update_adadelta(weights, compute_gradients(weights, x[rows], y[rows]), squares, moves)

    return torch.compile(take_step, dynamic=False) if is_compiled else take_step


def record_steps(
    take_step: Callable[..., None],
    weights: list[Tensor],
    x: Tensor,
    y: Tensor,
    batches: Tensor,
    stream: torch.cuda.Stream,
) -> Callable[[], None]:
    """Return a function that replays a step for each of `batches` on `stream`."""
    state = [weights, *([torch.zeros_like(weight) for weight in weights] for _ in range(2))]
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        take_step(*state, x, y, batches[0])
        stream.synchronize()
        graph.capture_begin()
        for rows in batches:
            take_step(*state, x, y, rows)
        graph.capture_end()

    def replay_steps(_kept_alive: object = (state, x, y, batches)) -> None:
        with torch.cuda.stream(stream):
            graph.replay()

    return replay_steps


def prepare_streams(workload: Workload, is_compiled: bool) -> tuple[Callable[[], object], int]:
    x, y, rows = create_data(workload)
    take_step = create_step(False, is_compiled)
    replays = [
        record_steps(take_step, create_weights(workload), x, y, batches, torch.cuda.Stream())
        for batches in rows
    ]
    return lambda: [replay() for _ in range(4) for replay in replays], 4 * rows.numel()


def prepare_vmap(workload: Workload, is_compiled: bool) -> tuple[Callable[[], object], int]:
    x, y, rows = create_data(workload)
    networks = [create_weights(workload) for _ in range(workload.member_count)]
    weights = [torch.stack(layer) for layer in zip(*networks, strict=True)]
    batches = rows.transpose(0, 1).contiguous()
    return record_steps(
        create_step(True, is_compiled), weights, x, y, batches, torch.cuda.Stream()
    ), rows.numel()
