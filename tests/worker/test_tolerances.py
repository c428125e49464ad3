"""The comparison rules, on outputs made to be right or wrong in known ways."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbench_core._contracts.tolerance import Rule
from kernelbench_core._device.tensors import tiles
from kernelbench_core._worker.judge.comparison.compare import compare
from kernelbench_core._worker.reference.decisions import Margin, Nudge

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
GUARDED, STRICT, SLACK = Rule(), Rule("strict"), Rule("slack")
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def passes(actual, expected, rule=GUARDED, precise=None):
    return compare(actual, expected, rule, lambda: precise).mismatch is None


@pytest.mark.parametrize("rule", [GUARDED, STRICT], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_fused_chain_that_is_more_accurate_than_the_reference_passes(dtype, rule):
    def chain(x, w, b):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True)) * w + b

    inputs = [
        each.to(dtype) for each in (randn(256, 512) + 3, randn(512, seed=1), randn(512, seed=2))
    ]
    precise = chain(*(each.double() for each in inputs))
    assert passes(precise.to(dtype), chain(*inputs), rule, precise)


@pytest.mark.parametrize("rule", [GUARDED, STRICT], ids=str)
def test_another_order_of_summation_passes(rule):
    a, b = randn(64, 2048), randn(2048, 64, seed=1)
    in_pieces = sum(a[:, at : at + 16] @ b[at : at + 16] for at in range(0, 2048, 16))
    assert passes(in_pieces, a @ b, rule, a.double() @ b.double())


def test_float64_is_not_run_for_an_output_that_passes_on_rounding_alone():
    expected = randn(8, 100)
    agreement = compare(expected.nextafter(expected + 1), expected, GUARDED, pytest.fail)
    assert agreement.mismatch is None
    assert 0 < agreement.relative_rms_error < 2e-7


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zeros_do_not_pass_for_a_wide_softmax(dtype):
    precise = randn(4, 50_000).double().softmax(-1)
    assert not passes(torch.zeros_like(precise, dtype=dtype), precise.to(dtype), GUARDED, precise)


def test_a_row_that_cancels_may_leave_another_remainder_but_no_real_value():
    precise = randn(8, 64).double()
    precise[0] = 0  # like the gradient of the first query in causal attention
    expected, actual = precise.bfloat16(), precise.bfloat16()
    expected[0], actual[0] = 1e-8 * randn(64, seed=1), 1e-6 * randn(64, seed=1)
    assert passes(actual, expected, GUARDED, precise)
    actual[0] = 0.02 * randn(64, seed=1)
    assert not passes(actual, expected, GUARDED, precise)


def test_a_small_row_is_not_hidden_by_large_ones():
    expected = randn(200, 64) * 1000
    expected[7] /= 10_000
    actual = expected.clone()
    actual[7] = 0
    assert not passes(actual, expected, GUARDED, expected.double())
    assert passes(actual, expected, SLACK)


@pytest.mark.parametrize("wanted", [math.inf, -math.inf, math.nan, 1.0])
@pytest.mark.parametrize("got", [math.inf, -math.inf, math.nan, 1.0])
def test_non_finite_values_must_match(got, wanted):
    expected = randn(1000)
    actual = expected * (1 + 1e-6)
    actual[3], expected[3] = got, wanted
    assert passes(actual, expected, GUARDED, expected.double()) == (str(got) == str(wanted))


def test_integers_are_exact_except_where_rounding_decides_the_answer():
    expected = torch.arange(2**60, 2**60 + 1000)
    actual = expected.clone()
    actual[5] += 1
    assert not passes(actual, expected, GUARDED, expected)
    assert passes(actual, expected, GUARDED, precise=actual)


def test_a_float64_answer_that_is_nothing_like_the_reference_does_not_loosen_the_rule():
    expected = randn(8, 100)
    agreement = compare(expected * 1.5, expected, GUARDED, lambda: randn(8, 100, seed=1).double())
    assert agreement.mismatch and agreement.noise_assumed


@pytest.mark.parametrize(
    ("count", "misses", "factor", "rule", "expected"),
    [
        (78, 1, 1.011, GUARDED, True),
        (78, 2, 1.011, GUARDED, False),
        (78, 1, 1.03, GUARDED, False),
        (31, 1, 1.011, GUARDED, False),
        (78, 1, 1.011, SLACK, False),
    ],
)
def test_a_small_output_may_have_one_near_miss(count, misses, factor, rule, expected):
    actual = torch.ones(count)
    actual[:misses] = factor
    assert passes(actual, torch.ones(count), rule, torch.ones(count).double()) == expected


@pytest.mark.parametrize(("misses", "expected"), [(9, True), (10, False)])
def test_slack_needs_more_than_99_percent(misses, expected):
    actual = torch.ones(1000)
    actual[:misses] = math.nan
    assert passes(actual, torch.ones(1000), SLACK) == expected


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.complex64, torch.float8_e4m3fn, torch.float64], ids=str
)
def test_every_kind_of_dtype_can_pass_and_fail(dtype):
    expected, other = (randn(5, 7, seed=seed).gt(0).to(dtype) for seed in (0, 1))
    assert passes(expected.clone(), expected)
    assert not passes(other, expected)
    assert not passes(other, expected, precise=expected)


@quick
@given(seed=st.integers(0, 1000), error=st.floats(0, 1e-3))
def test_origin_agrees_with_allclose_in_the_original_argument_order(seed, error):
    expected = randn(50, seed=seed)
    actual = expected + error * randn(50, seed=seed + 1)
    theirs = torch.allclose(expected, actual, atol=1e-4, rtol=1e-4)
    assert passes(actual, expected, Rule("origin", 1e-4, 1e-4)) == theirs


@quick
@given(
    shape=st.lists(st.integers(1, 12), max_size=4),
    dtype=st.sampled_from(FLOATS),
    exponent=st.integers(-3, 3),
    tile=st.sampled_from([50, 1000, 1 << 18]),
    data=st.data(),
)
def test_one_wrong_element_is_found_wherever_it_lies(shape, dtype, exponent, tile, data):
    expected = (randn(*shape) * 10.0**exponent).to(dtype)
    index = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    actual = expected.clone()
    actual[index] += expected.abs().max()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_CPU_TILE_ELEMENTS", tile)
        mismatch = compare(actual, expected, GUARDED, expected.double).mismatch
    assert mismatch.count == 1
    assert [(each.first, each.last) for each in mismatch.extents] == [(at, at) for at in index]


@quick
@given(
    wrong=st.sets(st.tuples(st.integers(0, 11), st.integers(0, 39)), min_size=1, max_size=9),
    tile=st.sampled_from([7, 100, 1 << 18]),
)
def test_the_region_in_a_diagnosis_holds_every_wrong_element(wrong, tile):
    expected = randn(12, 40)
    actual = expected.clone()
    for index in wrong:
        actual[index] = math.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_CPU_TILE_ELEMENTS", tile)
        mismatch = compare(actual, expected, GUARDED).mismatch
    region = eval(f"actual[{', '.join(map(str, mismatch.extents))}]")
    assert mismatch.count == region.isnan().sum() == len(wrong)


@quick
@given(
    shape=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    dtype=st.sampled_from(FLOATS),
    exponent=st.integers(-3, 3),
    rule=st.sampled_from([GUARDED, STRICT, Rule(only_cap=True)]),
    seed=st.integers(0, 1000),
)
def test_one_rounding_step_always_passes_and_a_tenth_never(shape, dtype, exponent, rule, seed):
    expected = ((randn(*shape, seed=seed).abs() + 0.1) * 10.0**exponent).to(dtype)
    away = randn(*shape, seed=seed + 1).sign().to(dtype) * math.inf
    assert passes(expected.nextafter(away), expected, rule, expected.double())
    assert not passes(expected * 1.1, expected, rule, expected.double())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_cap_alone_lets_no_infinity_or_nan_stand_for_another_value(dtype):
    values = [1.0, math.inf, -math.inf, math.nan]
    for got, wanted in itertools.product(values, repeat=2):
        actual, expected = torch.ones(2, 64, dtype=dtype)
        actual[0], actual[7], expected[7] = 1.008, got, wanted
        assert passes(actual, expected, Rule(only_cap=True)) == (got is wanted)


@quick
@given(seed=st.integers(0, 1000), error=st.floats(1e-8, 0.1), exponent=st.integers(-20, 20))
def test_the_rules_are_ordered_and_do_not_depend_on_scale(seed, error, exponent):
    expected = randn(8, 64, seed=seed)
    actual = expected + error * randn(8, 64, seed=seed + 1)
    rules = [STRICT, GUARDED, Rule(only_cap=True)]
    verdicts = [passes(actual, expected, rule, expected.double()) for rule in rules]
    assert verdicts == sorted(verdicts)
    actual, expected = actual * 2.0**exponent, expected * 2.0**exponent
    assert verdicts == [passes(actual, expected, rule, expected.double()) for rule in rules]


def test_a_nan_does_not_hide_the_near_ties_beside_it():
    values = torch.full((100,), 1.499)
    values[:2] = torch.tensor([torch.nan, 9])
    with Nudge({1: {"self": Margin(absolute=0.01)}}, 1).applied():
        rounded = values.round()
    assert rounded[0].isnan() and rounded[1:].tolist() == [9] + [2] * 98
