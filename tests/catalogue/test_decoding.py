"""The tasks of a decode step: their references, and the judge's verdicts on their usual bugs."""

import pytest
import torch
from support import TASKS, expect, load_task, slow_case

PAGED, MLA = "paged_decode_attention", "mla_decode_attention"
APPEND, QUANT = "kv_cache_append", "rms_norm_fp8_quant"
# A softmax whose running maximum starts at 0.
FROM_ZERO = """
        weights = (weights - weights.amax(-1, keepdim=True).clamp(min=0)).exp()
        weights /= weights.sum(-1, keepdim=True)"""


def drawn(name):
    task = load_task(name)
    return task["reference"], task["make_inputs"](**task["UNTIMED"][0], dtype=torch.float64)


def rows_of(cache, pages, length):
    return torch.stack(
        [cache[pages[t // cache.shape[1]], t % cache.shape[1]] for t in range(length)]
    )


def verdict_on_starter(server, name, old, new):
    source = (TASKS / name / "starter.py").read_text()
    assert old in source
    awkward = server.call("get_task", task=name)["cases"][1]
    return server.check(name, source.replace(old, new), cases=[awkward], seed=1)


def test_paged_decode_is_attention_over_each_sequences_own_tokens():
    reference, (q, k_cache, v_cache, table, lengths) = drawn(PAGED)
    out = reference(q, k_cache, v_cache, table, lengths)
    for query, pages, length, got in zip(q, table, lengths, out, strict=True):
        k, v = (rows_of(cache, pages, length).transpose(0, 1) for cache in (k_cache, v_cache))
        wanted = torch.nn.functional.scaled_dot_product_attention(
            query[:, None], k, v, enable_gqa=True
        )
        torch.testing.assert_close(got, wanted[:, 0])


def test_latent_attention_is_ordinary_attention_with_its_projections_absorbed():
    reference, (q, cache, table, lengths, latent_dim, scale) = drawn(MLA)
    batch, heads, _ = q.shape
    to_keys, to_values = torch.randn(2, heads, latent_dim, 7, dtype=q.dtype) / 3
    plain, rotary = torch.randn(batch, heads, 7, dtype=q.dtype), q[..., latent_dim:]
    absorbed = torch.cat([torch.einsum("bhd,hld->bhl", plain, to_keys), rotary], dim=2)
    mixed = reference(absorbed, cache, table, lengths, latent_dim, scale)
    out = torch.einsum("bhl,hld->bhd", mixed, to_values)
    queries = torch.cat([plain, rotary], dim=2)
    for query, pages, length, got in zip(queries, table, lengths, out, strict=True):
        latent, rope = rows_of(cache, pages, length).tensor_split([latent_dim], dim=1)
        k = torch.cat([latent @ to_keys, rope.expand(heads, -1, -1)], dim=2)
        wanted = torch.nn.functional.scaled_dot_product_attention(
            query[:, None], k, latent @ to_values, scale=scale
        )
        torch.testing.assert_close(got, wanted[:, 0])


def test_appended_tokens_are_read_back_from_their_positions_and_no_other_row_changes():
    reference, inputs = drawn(APPEND)
    k, v, k_cache, v_cache, table, sequences, positions = inputs
    before = k_cache.clone(), v_cache.clone()
    reference(*inputs)
    for new, cache, old in zip((k, v), (k_cache, v_cache), before, strict=True):
        for token, sequence, position in zip(new, sequences, positions, strict=True):
            assert rows_of(cache, table[sequence], position + 1)[-1].equal(token)
        assert (cache != old).flatten(2).any(dim=2).sum() == len(new)


def test_scaled_fp8_values_give_back_the_norm_and_use_the_whole_range():
    reference, (x, residual, weight) = drawn(QUANT)
    total = x + residual
    quantised, scales, normalised = reference(x, residual, weight)
    assert residual.equal(total)
    torch.testing.assert_close(normalised, torch.rms_norm(total, weight.shape, weight, 1e-6))
    blocks = quantised.double().unflatten(1, (-1, 128))
    assert (blocks.abs().amax(dim=2) == 448).all()
    restored = (blocks * scales[..., None]).flatten(1)
    torch.testing.assert_close(restored, normalised, rtol=2**-4, atol=scales.max() * 2**-10)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (PAGED, "[:length]", ""),
        slow_case(PAGED, "[:length]", "[: max(1, length - 1)]"),
        slow_case(PAGED, "[:length]", "[: length - (length % page_size == 0) * 16 or 1]"),
        slow_case(PAGED, "k.permute(1, 2, 0)", "k.permute(1, 2, 0).flip(0)"),
        slow_case(PAGED, ".softmax(dim=-1)", FROM_ZERO),
        slow_case(MLA, ".softmax(dim=-1)", FROM_ZERO),
        (MLA, "query.float() @ rows.T", "query[:, :512].float() @ rows[:, :512].T"),
        slow_case(MLA, "* scale", "/ 576**0.5"),
        slow_case(MLA, "rows[:, :latent_dim]", "rows[:, -latent_dim:]"),
        (APPEND, "0, slots, v)", "0, slots[:-1], v[:-1])"),
        slow_case(APPEND, "table[sequences,", "table[0,"),
        (QUANT, "/ 448", "/ 240"),
        slow_case(QUANT, "    residual.copy_(total)\n", ""),
        slow_case(QUANT, ".abs()", ""),
        slow_case(QUANT, ".clamp(min=1e-4)", ""),
        slow_case(QUANT, "1e-6", "0.0"),
        slow_case(QUANT, "(blocks / scales[..., None])", "(blocks / scales[..., None] * 0.97)"),
    ],
)
def test_a_usual_bug_is_incorrect(server, name, old, new):
    expect(verdict_on_starter(server, name, old, new), "incorrect")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        slow_case(PAGED, "(weights @", "(weights.to(q.dtype).float() @"),
        slow_case(MLA, "(weights @", "(weights.to(q.dtype).float() @"),
        slow_case(QUANT, "blocks / scales[..., None]", "blocks * (1 / scales[..., None])"),
        (QUANT, "torch.rms_norm(total,", "torch.rms_norm(residual.float(),"),
        slow_case(
            QUANT,
            "1e-6).to(x.dtype)\n    blocks = normalised.float()",
            "1e-6)\n    wide, normalised = normalised, normalised.to(x.dtype)\n    blocks = wide",
        ),
    ],
)
def test_rounding_elsewhere_passes(server, name, old, new):
    expect(verdict_on_starter(server, name, old, new), "passed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case"),
    [
        (PAGED, "batch=3,heads=6,kv_heads=2,length=41,head_dim=40,page_size=12"),
        (MLA, "batch=3,heads=3,length=41,latent_dim=48,rope_dim=24,page_size=12"),
        (APPEND, "tokens=9,batch=2,past=30,kv_heads=3,head_dim=350,page_size=1"),
    ],
)
def test_solutions_take_sizes_that_no_model_has(server, name, case):
    expect(server.check(name, TASKS / name / "solution.py", cases=[case], dtype="fp16"), "passed")


@pytest.mark.parametrize("name", [PAGED, MLA])
@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_batch_has_as_many_tokens_and_shares_no_page(name, seed):
    task = load_task(name)
    case = task["UNTIMED"][1]
    torch.manual_seed(seed)
    table, lengths = (
        each
        for each in task["make_inputs"](**case)
        if torch.is_tensor(each) and each.dtype == torch.int32
    )
    assert lengths.min() > 0 and lengths.sum() == case["batch"] * case["length"]
    assert lengths.max() > 20 * case["length"]
    pages = table[torch.arange(table.shape[1]) * case["page_size"] < lengths[:, None]]
    assert len(pages.unique()) == len(pages)


@pytest.mark.slow
@pytest.mark.parametrize("name", [PAGED, MLA])
@pytest.mark.parametrize(
    ("merged", "status"), [("mixed * fade + tl.sum(", "passed"), ("mixed + tl.sum(", "incorrect")]
)
def test_a_long_sequence_among_short_ones_is_merged_in_several_steps(server, name, merged, status):
    source = (TASKS / name / "solution.py").read_text()
    assert source.count("mixed * fade + tl.sum(") == 1
    kernel = source.replace("mixed * fade + tl.sum(", merged)
    skewed = server.call("get_task", task=name)["cases"][2]
    if not torch.cuda.is_available():  # for the interpreter
        skewed = skewed.replace("latent_dim=512", "latent_dim=64")
    expect(server.check(name, kernel, cases=[skewed], dtype="fp16"), status)
