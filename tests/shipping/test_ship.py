"""A kernel becomes a package that is right wherever its reference is, or nothing is written."""

import base64
import io
import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from shipped import ROW_SUM, ship, shipped, use
from support import RIGHT, code, expect, function, needs_package, start_http_server

BY_POINTER = function("return x.as_strided(x.shape, (x.shape[1], 1), 0).sum(-1)")
SUM = function("return x.sum(-1)")
DROPS_NAN = function("return x.nansum(-1)")


@pytest.fixture(scope="module")
def row_sum(server, tmp_path_factory):
    out = tmp_path_factory.mktemp("shipped") / "not" / "yet"
    return out, shipped(server, out, ROW_SUM, BY_POINTER, "row_sum")


def test_the_verdict_is_the_packages(server, row_sum):
    out, verdict = row_sum
    assert (verdict["package"], verdict["limits"]) == (str(out), [])
    assert verdict["guards"] == ["x: float32[rows, cols]; 1 <= rows <= 255; 1 <= cols <= 799"]
    readme = (out / "README.md").read_text()
    assert f"| {verdict['cases'][0]['kernel_us']} |" in readme
    assert all(each in readme for each in (verdict["device"], "`strides`", "opcheck` | passed"))
    assert server.log(verdict["run_id"], "kernel") == BY_POINTER
    assert verdict["repro"].startswith("kernelbench-mcp ship ")


def test_it_is_right_wherever_the_reference_is(row_sum):
    use(
        row_sum[0],
        """
        from row_sum import row_sum
        reference, x = lambda x: x.sum(-1), torch.randn(64, 200)
        for each in (x, torch.randn(3, 77), torch.nn.Parameter(x, requires_grad=False)):
            same(row_sum, reference, each, kernel=True)
        others = (
            x.t(), x[:, ::2], x[:, :50], x[16:], x.view(-1)[1:201].view(1, 200), x.double(),
            x[:1].expand(5, 200), x.long(), x[0], x[None], x[:0], torch.randn(300, 9), x.to("meta"),
        )
        for each in others:
            same(row_sum, reference, each, kernel=False)
            if each.dim() == 2:
                assert_close(torch.ops.row_sum.row_sum(each), reference(each))
        assert_close(row_sum(x=x), reference(x))
        assert_close(row_sum(x.to_sparse()).to_dense(), reference(x))
        assert_close(torch.vmap(row_sum)(torch.stack([x, -x]))[1], reference(-x))
        assert_close(torch.func.jvp(row_sum, (x,), (x,))[1], reference(x))
        leaf = x.clone().requires_grad_()
        for function in (row_sum, torch.ops.row_sum.row_sum):
            (gradient,) = torch.autograd.grad(function(leaf), leaf, x[:, 0])
            assert_close(gradient, x[:, :1].expand_as(x))
        """,
    )


@pytest.mark.slow
def test_it_installs_passes_its_tests_and_compiles_at_any_size(row_sum, tmp_path):
    shutil.copytree(row_sum[0], out := tmp_path / "copy")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, out], check=True)
    use(
        tmp_path,
        f"""
        import pytest
        from row_sum import row_sum
        compiled = torch.compile(lambda x: row_sum(x).neg(), fullgraph=True, backend="aot_eager")
        x = torch.randn(65, 200)
        for each in (x[:64], x[:9], x[1:10], x.t(), x.double(), torch.randn(999, 3)):
            assert_close(compiled(each), -each.sum(-1))
        assert by_kernel(compiled, x[:30])[0]

        class Model(torch.nn.Module):
            def forward(self, x):
                return row_sum(x)
        for strict in (False, True):
            rows = {{"x": {{0: torch.export.Dim("rows")}}}}
            exported = torch.export.export(Model(), (x,), dynamic_shapes=rows, strict=strict)
            assert_close(exported.module()(x.repeat(9, 1)), x.repeat(9, 1).sum(-1))
        masked = torch.compile(lambda x: row_sum(x[x[:, 0] > 0]), fullgraph=True, backend="eager")
        assert_close(masked(x), x[x[:, 0] > 0].sum(-1))
        torch.set_default_device(None)
        assert pytest.main(["-q", "-k", "not compile", {str(out / "tests")!r}]) == 0
        """,
        "site",
    )


@pytest.mark.parametrize(
    ("kernel", "status", "words"),
    [
        (function("return x.sum(0)"), "incorrect", "shape"),
        (DROPS_NAN, "rejected", "accept=['nan']"),
        (
            code("""
                ring = {}
                def kernel_function(x):
                    if x.shape not in ring:
                        ring[x.shape] = [x.new_empty(len(x)) for _ in range(5)]
                    ring[x.shape].append(out := ring[x.shape].pop(0))
                    return torch.sum(x, -1, out=out)
            """),
            "incorrect",
            "same buffer twice",
        ),
        (f"import kernelbench_core\n{SUM}", "rejected", "imports kernelbench_core"),
    ],
    ids=["wrong", "a limit on values", "a ring of buffers", "it imports us"],
)
def test_on_a_failure_nothing_is_written(server, tmp_path, kernel, status, words):
    verdict = expect(ship(server, tmp_path / "out", ROW_SUM, kernel), status, words)
    assert (verdict["package"], verdict["resource"], [*tmp_path.iterdir()]) == (None, None, [])


@pytest.mark.slow
def test_a_package_that_fails_its_own_tests_is_not_written(server, tmp_path):
    kernel = f"import importlib\nimportlib.import_module('reference')\n{SUM}"
    expect(ship(server, tmp_path / "out", ROW_SUM, kernel), "runtime_error", "No module named")
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_a_package_is_tried_in_the_sandbox_and_as_cuda_needs(server, tmp_path):
    (secret := tmp_path / "secret").write_text("mine")
    kernel = code(f"""
        import contextlib, os, threading
        with open(f"/proc/self/task/{{threading.get_native_id()}}/comm", "w") as name:
            name.write("cuda")
        for path in ({str(secret)!r}, f"/proc/{{os.getppid()}}/cmdline"):
            with contextlib.suppress(PermissionError), open(path):
                raise SystemExit(f"It read {{path}}")
    """)
    if not any(
        each["name"] == "file confinement" and each["ok"]
        for each in server.call("environment")["checks"]
    ):
        pytest.skip("needs Landlock")
    shipped(server, tmp_path / "out", ROW_SUM, kernel + SUM)


def test_a_refusal_leaves_the_kernel_as_the_best_so_far(server, tmp_path):
    task = f"{ROW_SUM}\n# its own history\n"
    passed = server.test(task, DROPS_NAN)
    assert ship(server, tmp_path, task, DROPS_NAN)["limits"][0]["code"] == "nan"
    assert [each["run_id"] for each in server.call("history", task=task)["best"]] == [
        passed["run_id"]
    ]


@pytest.mark.slow
def test_an_accepted_limit_stands_in_the_readme(server, tmp_path):
    verdict = shipped(server, tmp_path, ROW_SUM, DROPS_NAN, accept=["nan"])
    assert [each["code"] for each in verdict["limits"]] == ["nan"]
    assert "- `nan`: `It does not pass a NaN on" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ({"name": each}, "not an identifier")
            for each in ("row-sum", "class", "../x", "_x", "é")
        ),
        ({"name": "json"}, "Python's or torch's"),
        ({"name": None}, "Missing argument 'name'"),
        ({"accept": ["nans"]}, "Did you mean 'nan'"),
        ({"accept": ["default_stream"]}, "no limit on values"),
        ({"tolerance": "origin"}, "leaves out the trials"),
        ({"model": "m.py"}, "or else a model"),
        ({"swaps": ["A=a.py"]}, "or else a model"),
    ],
)
def test_a_bad_request_names_its_cause(server, arguments, words):
    given = {"task": ROW_SUM, "kernel": SUM, "name": "mine"} | arguments
    assert words in server.error("ship", **given)


def test_only_what_ship_wrote_is_ever_overwritten(server, row_sum, tmp_path):
    def refusal(out):
        return server.error("ship", task=ROW_SUM, kernel=SUM, name="row_sum", out=str(out))

    (tmp_path / "notes.txt").write_text("mine")
    assert "ship did not write it" in refusal(tmp_path)
    assert "is not a folder" in refusal(tmp_path / "notes.txt" / "out")
    shutil.copytree(row_sum[0], edited := tmp_path / "edited")
    (edited / "README.md").write_text("mine")
    assert "README.md, which has been changed" in refusal(edited)
    (forged := tmp_path / "forged").mkdir()
    (forged / ".shipped.json").write_text(json.dumps({"sha256": {"../notes.txt": ""}}))
    assert "../notes.txt" in refusal(forged)


@pytest.mark.slow
def test_shipping_again_replaces_the_package_and_keeps_the_rest(cli, row_sum, tmp_path):
    shutil.copytree(row_sum[0], tmp_path / "out")
    for name, text in {"out/notes.txt": "mine", "task.py": ROW_SUM, "kernel.py": SUM}.items():
        (tmp_path / name).write_text(text)
    shutil.copytree(tmp_path / "out/src", tmp_path / "out/build/lib")  # as pip leaves it
    ending = cli(
        "ship", "task.py", "kernel.py", "--out", "out", "--name", "other", "--dtype", "fp32,bf16"
    )
    assert ending.returncode == 0, ending.stdout + ending.stderr
    assert [each.name for each in (tmp_path / "out/src").iterdir()] == ["other"]
    assert not (tmp_path / "out/build").exists()
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    use(
        tmp_path / "out",
        """
        from other import other
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            x = torch.randn(64, 200, dtype=dtype)
            same(other, lambda x: x.sum(-1), x, kernel=dtype != torch.float16)
        """,
    )


@pytest.mark.slow
def test_over_http_the_package_is_a_resource(tmp_path):
    (root := tmp_path / "root").mkdir()
    with (
        start_http_server(tmp_path, "--root", root, KERNELBENCH_TOKEN="a" * 20) as http,
        http.client("a" * 20) as client,
    ):
        verdict = shipped(client, root / "out", ROW_SUM, SUM)
        (content,) = client.portal.call(client.client.read_resource, verdict["resource"]).contents
    assert (verdict["package"], [*root.iterdir()]) == (None, [])
    zipfile.ZipFile(io.BytesIO(base64.b64decode(content.blob))).extractall(tmp_path / "got")
    use(tmp_path / "got", "from mine import mine\nassert by_kernel(mine, torch.randn(64, 200))[0]")


@pytest.mark.slow
@needs_package("kernels")
def test_hugging_faces_library_loads_that_layout(server, tmp_path):
    shipped(server, tmp_path, ROW_SUM, BY_POINTER, "row_sum", layout="kernels")
    use(
        tmp_path,
        """
        import kernels, pathlib
        row_sum = kernels.get_local_kernel(pathlib.Path(sys.argv[1])).row_sum
        x = torch.randn(64, 200)
        same(row_sum, lambda x: x.sum(-1), x, kernel=True)
        same(row_sum, lambda x: x.sum(-1), x.t(), kernel=False)
        """,
        ".",
    )


def test_what_no_operator_can_be_is_refused(server, tmp_path):
    def task(body):
        return ROW_SUM.replace("[x.sum(-1) for _ in range(100)][0]", body)

    for body, words in (
        ("x + torch.rand_like(x)", "random numbers"),
        ("float(x.sum())", "a float"),
        ("x[x > 0]", "depends on its inputs' values"),
    ):
        verdict = ship(server, tmp_path, task(body), function(f"return {body}"))
        expect(verdict, "rejected", words)
    assert "Missing argument 'kernel'" in server.error("ship", task=task("x + x"), name="a")
    assert (server.check(task("x + x"), RIGHT)["status"], [*tmp_path.iterdir()]) == ("passed", [])


@pytest.mark.slow
def test_a_kernel_that_was_only_interpreted_is_not_shipped(cpu_server, tmp_path):
    verdict = ship(
        cpu_server, tmp_path, "vector_add", "tasks/vector_add/solution.py", cases=["n=99"]
    )
    expect(verdict, "unavailable", "Ship it on a machine with that GPU")


def test_a_package_does_not_need_its_tasks_libraries(server, tmp_path):
    task = ROW_SUM + code("""
        def _call(x):
            import pytest
        # The best that there is.
        def theirs(x):
            return _call(x)
        LIBRARIES = {"theirs": theirs, "eager": reference}
    """)
    shipped(server, tmp_path / "out", task, SUM)
    (copied,) = tmp_path.glob("out/src/mine/_reference/task.py")
    assert copied.read_text() == ROW_SUM + "import torch\n"
