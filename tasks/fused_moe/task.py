"""A mixture of experts: each token's weighted sum of the SwiGLU MLPs that it was routed to.

`x` is (tokens, hidden). `gate_up` is (experts, 2 * width, hidden), with an expert's gate before its
up projection, and `down` is (experts, hidden, width). `chosen` holds each token's k distinct
experts in int32, and `weights` their shares, which need not sum to 1. Loads are uneven, and an
expert may have no token.
"""

import torch

# Qwen3-30B-A3B, on a prefill batch.
CASES = [{"tokens": 4096, "hidden": 2048, "width": 768, "experts": 128, "k": 8}]
UNTIMED = [{"tokens": 75, "hidden": 88, "width": 40, "experts": 7, "k": 3}]
CONSTANT = ["gate_up", "down"]


def make_inputs(tokens, hidden, width, experts, k, dtype=torch.bfloat16):
    x = torch.randn(tokens, hidden, dtype=dtype)
    gate_up = torch.randn(experts, 2 * width, hidden, dtype=dtype).div_(hidden**0.5)
    down = torch.randn(experts, hidden, width, dtype=dtype).div_(width**0.5)
    popularity = torch.randn(experts) / 4
    popularity[torch.randint(experts, (1,))] = -16  # an expert with no token
    weights, chosen = (torch.randn(tokens, experts) + popularity).softmax(1).topk(k)
    return x, gate_up, down, chosen.int(), weights.to(dtype)


def reference(x, gate_up, down, chosen, weights):
    order = chosen.flatten().argsort(stable=True)
    counts = chosen.flatten().bincount(minlength=len(down)).tolist()

    def by_expert(rows, matrices):
        pairs = zip(rows.split(counts), matrices, strict=True)
        return torch.cat([group @ matrix.T for group, matrix in pairs])

    gate, up = by_expert(x[order // chosen.shape[1]], gate_up).chunk(2, dim=1)
    outputs = by_expert(torch.nn.functional.silu(gate) * up, down)
    return (outputs[order.argsort()].unflatten(0, chosen.shape) * weights[..., None]).sum(1)


def grouped_mm(x, gate_up, down, chosen, weights):
    """Two grouped products, with all that lies around them fused by torch.compile."""

    @torch.compile(fullgraph=True, dynamic=False)
    def experts(x, gate_up, down, chosen, weights):
        ids, order = chosen.flatten().to(torch.int16).sort()  # fewer passes of a radix sort
        each = torch.arange(len(down), dtype=ids.dtype, device=x.device)
        ends = torch.searchsorted(ids, each, right=True, out_int32=True)
        gate, up = torch._grouped_mm(x[order // chosen.shape[1]], gate_up.mT, ends).chunk(2, dim=1)
        outputs = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, ends)
        places = torch.empty_like(order)
        places[order] = torch.arange(len(order), device=x.device)
        return (outputs[places.view_as(chosen)] * weights[..., None]).sum(1)

    return experts


def liger(x, gate_up, down, chosen, weights):
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    return LigerFusedMoEFunction.apply(x, gate_up, down, chosen, weights)


LIBRARIES = {"grouped_mm": grouped_mm, "Liger": liger}


def flops(tokens, hidden, width, experts, k):
    return 6 * tokens * k * hidden * width


def bytes_moved(tokens, hidden, width, experts, k, dtype=torch.bfloat16):
    floats = 3 * experts * hidden * width + tokens * (2 * hidden + k)
    return floats * dtype.itemsize + tokens * k * torch.int32.itemsize
