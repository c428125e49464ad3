"""The forward pass finds the gradients too, so only one chunk of logits ever exists.

That takes the same three products as plain autograd, which are left to cuBLAS. Between them, one
kernel turns the logits into their gradient in place. The backward pass only scales.
"""

import torch
import triton
import triton.language as tl

IGNORED = tl.constexpr(-100)
CHUNK_TOKENS = 1024
MAX_CHUNKS = 8  # each one rounds the weight's gradient again
BLOCK, WARPS = 32768, 32
RESCALE_BLOCK = 4096
GAIN = 256.0  # on the logits' gradient, most of which float16 would hold as subnormals


@triton.jit
def exp(x):
    return tl.exp2(x * 1.4426950408889634)  # tl.exp spends three more instructions on subnormals


@triton.jit
def loss_and_gradient(
    logits_ptr, targets_ptr, losses_ptr, vocabulary, row_stride, gain,
    BLOCK: tl.constexpr, WITH_GRADIENT: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    logits_ptr += token * row_stride
    target = tl.load(targets_ptr + token)
    if target == IGNORED:
        tl.store(losses_ptr + token, 0.0)
        for start in range(0, vocabulary if WITH_GRADIENT else 0, BLOCK):
            at = start + tl.arange(0, BLOCK)
            tl.store(logits_ptr + at, 0.0, at < vocabulary)
        return

    chosen = tl.load(logits_ptr + target).to(tl.float32)
    largest, total = -3e38, 0.0  # -inf would give NaN on a first block of -inf
    for start in range(0, vocabulary, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + at, at < vocabulary, -float("inf")).to(tl.float32)
        raised = tl.maximum(largest, tl.max(x))
        total = total * exp(largest - raised) + tl.sum(exp(x - raised))
        largest = raised
    tl.store(losses_ptr + token, largest - chosen + tl.log(total))

    if WITH_GRADIENT:
        blocks, scale = tl.cdiv(vocabulary, BLOCK), gain / total
        for done in range(blocks):  # from the end, which is the likeliest to be still in L2
            at = (blocks - 1 - done) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(logits_ptr + at, at < vocabulary, eviction_policy="evict_first")
            gradient = exp(x.to(tl.float32) - largest) * scale
            tl.store(logits_ptr + at, gradient, at < vocabulary, eviction_policy="evict_first")
        tl.debug_barrier()  # another thread has just written there
        tl.store(logits_ptr + target, exp(chosen - largest) * scale - gain)


@triton.jit
def rescale(x_ptr, factor_ptr, size, BLOCK: tl.constexpr):
    factor = tl.load(factor_ptr)
    if factor != 1:
        at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x_ptr + at, tl.load(x_ptr + at, at < size) * factor, at < size)


class LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, targets, is_training):
        tokens, vocabulary = len(x), len(weight)
        for_x, for_weight = (is_training and each for each in ctx.needs_input_grad[:2])
        x_gradient = x.new_empty(x.shape) if for_x else None
        weight_gradient = weight.new_empty(weight.shape) if for_weight else None
        losses = x.new_empty(tokens, dtype=torch.float32)
        height = max(CHUNK_TOKENS, triton.cdiv(tokens, MAX_CHUNKS))
        # Rows are padded, since cuBLAS is several times slower on those that are not aligned.
        scratch = x.new_empty(min(height, tokens), triton.cdiv(vocabulary, 64) * 64)
        for start in range(0, max(tokens, 1), height):  # once with none, to zero the gradient
            chunk = slice(start, start + height)
            logits = torch.mm(x[chunk], weight.T, out=scratch[: tokens - start, :vocabulary])
            loss_and_gradient[(len(logits),)](
                logits, targets[chunk], losses[chunk], vocabulary, logits.stride(0), GAIN,
                min(BLOCK, triton.next_power_of_2(vocabulary)), for_x or for_weight,
                num_warps=WARPS,
            )  # fmt: skip
            if for_x:
                x_gradient[chunk].addmm_(logits, weight, beta=0, alpha=1 / GAIN)
            if for_weight:
                weight_gradient.addmm_(logits.T, x[chunk], beta=int(start > 0), alpha=1 / GAIN)
        ctx.save_for_backward(x_gradient, weight_gradient)
        return losses.sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, incoming):
        gradients = ctx.saved_tensors
        for each in gradients:
            if each is not None:  # in place, to save a copy of the weight's size
                rescale[(triton.cdiv(each.numel(), RESCALE_BLOCK),)](
                    each, incoming, each.numel(), RESCALE_BLOCK
                )
                torch.autograd.graph.increment_version(each)  # so that a second pass is refused
        return *gradients, None, None


def kernel_function(x, weight, targets):
    return LinearCrossEntropy.apply(x, weight, targets.contiguous(), torch.is_grad_enabled())
