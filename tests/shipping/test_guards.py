"""Sizes, scalars, mutations, gradients and tuned constants, in packages."""

import pytest
from shipped import ROW_SUM, shipped, use
from support import code, function

pytestmark = pytest.mark.slow

SUM_AT = """
from mine import mine
for shape, kernel in {shapes}:
    same(mine, lambda x: x.sum(-1), torch.randn(shape), kernel=kernel)
"""


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("x[:, : x.shape[1] // 8 * 8].sum(-1)", {(9, 200): True, (64, 203): False}),
        ("x[:, :256].sum(-1)", {(9, 77): True, (64, 200): True, (64, 257): False}),
        (
            "x.sum(-1) * (x.numel() % 8 == 0)",  # either size may change alone
            {(64, 200): True, (63, 199): False},
        ),
    ],
    ids=["a multiple", "one block", "a product"],
)
def test_a_size_varies_only_as_far_as_the_kernel_is_right(server, tmp_path, body, shapes):
    shipped(server, tmp_path, ROW_SUM, function(f"return {body}"))
    use(tmp_path, SUM_AT.format(shapes=[*shapes.items()]))


def test_sizes_where_it_was_slower_go_to_the_reference(server, tmp_path):
    kernel = function("return [x.sum(-1) for _ in range(1000 if len(x) < 16 else 1)][0]")
    verdict = shipped(server, tmp_path, ROW_SUM, kernel, cases=["rows=4", "rows=256"])
    assert "The reference takes rows=4,cols=200" in verdict["summary"]
    shapes = {(4, 200): False, (6, 200): False, (100, 200): True, (256, 200): True}
    use(tmp_path, SUM_AT.format(shapes=[*shapes.items()]))


def test_a_kernel_that_is_always_slower_is_never_called(server, tmp_path):
    kernel = function("return [x.sum(-1) for _ in range(2000)][0]")
    verdict = shipped(server, tmp_path, ROW_SUM, kernel)
    assert "only calls the reference" in verdict["summary"] and not verdict["guards"]
    use(tmp_path, SUM_AT.format(shapes=[((64, 200), False)]))


def test_its_tests_keep_a_table_whose_structure_the_kernel_needs(server, tmp_path):
    task = code("""
        KEEP_RANGE = ["table"]
        def make_inputs():
            return torch.randn(16, 1 << 16), torch.rand(1 << 15).repeat(2)
        def reference(x, table):
            return [x * table for _ in range(8)][0]
    """)
    kernel = function("return (x.view(16, 2, -1) * table[: 1 << 15]).view(x.shape)", "x, table")
    shipped(server, tmp_path, task, kernel)
    assert 1 << 18 < (tmp_path / "tests/examples/mine.0.pt").stat().st_size < 1 << 19


def test_tuned_constants_are_chosen_by_size(server, tmp_path):
    kernel = code("""
        BLOCK = 1
        def kernel_function(x):
            return [x.sum(-1) for _ in range(1 if len(x) == BLOCK else 30)][0]
    """)
    cases = ["rows=64,cols=2000", "rows=512,cols=2000"]
    for case, rows in zip(cases, (64, 512), strict=True):
        tuned = server.finish(
            "tune", task=ROW_SUM, kernel=kernel, space=[f"BLOCK=1,{rows}"], cases=[case]
        )
        assert f"BLOCK={rows}" in tuned["summary"]
    shipped(server, tmp_path, ROW_SUM, kernel, cases=cases)
    assert "`BLOCK=512`" in (tmp_path / "README.md").read_text()
    script = """
        from mine import mine
        for rows in (64, 100, 400, 512):
            same(mine, lambda x: x.sum(-1), torch.randn(rows, 2000), kernel=True)
            loaded = (each for name, each in sys.modules.items() if name.startswith("mine."))
            print(sorted(each.BLOCK for each in loaded if hasattr(each, "BLOCK")))
    """
    assert use(tmp_path, script).splitlines() == ["[64]", "[64]", "[64, 512]", "[64, 512]"]


def test_scalars_structures_and_mutations_are_as_the_reference_has_them(server, tmp_path):
    task = code("""
        CASES = [{"n": 4000}]
        INPLACE = ["state"]
        def make_inputs(n):
            return torch.randn(n), (torch.randn(n), None), 0.5, 0.25, "sum"
        def reference(state, pair, rate, fixed, how, *, twice=False):
            for _ in range(64):
                step = pair[0] * rate + fixed
            state.add_(step * (1 + twice))
            return state, {"total": getattr(pair[0], how)(), "top": pair[0].max(0)}
    """)
    body = """
        state.add_(pair[0] * rate + 0.25)
        return state, {"top": tuple(pair[0].max(0)), "total": pair[0].sum()}
    """
    shipped(
        server,
        tmp_path,
        task,
        function(body, "state, pair, rate, fixed, how"),
        accept=["large_mean"],
    )
    use(
        tmp_path,
        """
        import inspect
        from mine import mine
        from mine._reference.task import reference
        assert inspect.signature(mine) == inspect.signature(reference)
        x = torch.randn(999)
        for rate, fixed, how, named, kernel in (
            (0.5, 0.25, "sum", {}, True),
            (0.01, 0.25, "sum", {}, True),
            (-1.0, 0.25, "sum", {}, False),
            (0.5, 0.3, "sum", {}, False),
            (0.5, 0.25, "mean", {}, False),
            (0.5, 0.25, "sum", {"twice": True}, False),
        ):
            ours, theirs = torch.ones(999), torch.ones(999)
            is_by_kernel, result = by_kernel(mine, ours, (x, None), rate, fixed, how, **named)
            assert (is_by_kernel, result[0] is ours, ours._version > 0) == (kernel, True, True)
            assert_close(result, reference(theirs, (x, None), rate, fixed, how, **named))
            assert result[1]["top"].indices == x.argmax()
        assert not by_kernel(mine, x, (x, None), 0.5, 0.25, "sum")[0]
        assert "Tensor(a0!) state" in str(torch.ops.mine.mine.default._schema)
        """,
    )


def test_checked_gradients_are_the_kernels_and_higher_ones_the_references(server, tmp_path):
    task = code("""
        CASES = [{"n": 4000}]
        def make_inputs(n):
            return torch.randn(n), torch.randn(n)
        def reference(x, y):
            return [x * x * y for _ in range(200)][0]
    """)
    kernel = code("""
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, y):
                ctx.save_for_backward(x, y)
                return x * x * y
            @staticmethod
            def backward(ctx, incoming):
                x, y = (each.detach() for each in ctx.saved_tensors)
                return 2 * x * y * incoming, x * x * incoming
        kernel_function = Product
    """)
    shipped(server, tmp_path, task, kernel, backward=True)
    use(
        tmp_path,
        """
        import pytest
        from mine import mine
        reference = lambda x, y: x * x * y
        def derivatives(function, x, y):
            result = function(x, y).relu_().sum()
            (first,) = torch.autograd.grad(result, x, retain_graph=True)
            (again,) = torch.autograd.grad(result, x, create_graph=True)
            return first, again, *torch.autograd.grad(again.sum(), x)
        x = torch.randn(777, requires_grad=True)
        for other in (lambda: torch.full((777,), 2.0), lambda: x, lambda: x.sin()):
            assert by_kernel(mine, x, other())[0]
            assert_close(derivatives(mine, x, other()), derivatives(reference, x, other()))
        with torch.inference_mode():
            frozen = torch.ones(777)
        assert not by_kernel(mine, frozen, x)[0]
        result = mine(changed := x.clone(), x)
        changed += 1
        with pytest.raises(RuntimeError, match="modified in place"):
            torch.autograd.grad(result.sum(), x, create_graph=True)
        compiled = torch.compile(mine, fullgraph=True, backend="aot_eager")
        results = (each(x, x.sin()).sum() for each in (compiled, reference))
        assert_close(*(torch.autograd.grad(each, x) for each in results))
        """,
    )


def test_a_kernel_with_a_workspace_is_right_in_any_mode_and_thread(server, tmp_path):
    task = ROW_SUM.replace("reference(x)", "reference(x, dtype=torch.float32)")
    kernel = code("""
        import time
        workspaces = {}
        def kernel_function(x):
            workspace = workspaces.setdefault(len(x), torch.empty(len(x), device=x.device))
            torch.sum(x, -1, out=workspace)
            if len(x) == 7:
                time.sleep(0.001)
            return torch.empty(len(x), device=x.device).copy_(workspace)
    """)
    shipped(server, tmp_path, task, kernel)
    use(
        tmp_path,
        """
        from concurrent.futures import ThreadPoolExecutor
        from mine import mine
        inputs, reference = torch.randn(16, 7, 208), lambda x: x.sum(-1)
        with torch.inference_mode():
            same(mine, reference, inputs[0], kernel=True)
        with ThreadPoolExecutor(4) as threads:
            assert_close(torch.stack([*threads.map(mine, inputs)]), reference(inputs))
        torch.set_default_dtype(torch.bfloat16)
        same(mine, reference, inputs[0], kernel=False)
        """,
    )


@pytest.mark.gpu
def test_calls_on_two_streams_do_not_race_for_a_workspace(python, tmp_path):
    kernel = "workspace.copy_(x)\ntorch.cuda._sleep(20_000_000)\nreturn workspace.clone()"
    workspace = "workspace = torch.empty(8, device='cuda')\n"
    (tmp_path / "keeps.py").write_text(function(kernel) + workspace)
    script = code("""
        from kernelbench_core._shipping.runtime.kernels import Kernel
        kernel, inputs = Kernel("keeps", "kernel_function"), torch.randn(4, 8, device="cuda")
        kernel(inputs[0])
        torch.cuda.synchronize()
        outputs = []
        for x in inputs:
            with torch.cuda.stream(torch.cuda.Stream()):
                outputs.append(kernel(x))
        torch.cuda.synchronize()
        assert torch.stack(outputs).equal(inputs)
    """)
    finished = python("-c", script)
    assert not finished.returncode, finished.stderr
