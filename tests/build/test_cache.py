"""The cache of built libraries: what it keeps, and what tells its entries apart."""

import pytest
from support import DOUBLE, code, expect, libraries, start_server, wait_until

from kernelbench_core._build.cache import key_of
from kernelbench_core._contracts.job import Recipe


@pytest.mark.slow
def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    def kernel(number):
        source = f'extern "C" {{ char filler[1 << 20] = {{{number}}}; }}'
        return code(f"""
            from torch.utils.cpp_extension import load_inline
            load_inline("ops", {source!r}, no_implicit_headers=True, is_python_module=False)
            kernel_function = lambda x: x * 2
        """)

    limit = {"KERNELBENCH_MAX_CACHE_GIB": str(2.5 / 1024), "CUDA_VISIBLE_DEVICES": ""}
    with start_server(tmp_path, **limit) as server:
        seen = []
        for number in (1, 2, 1, 3):
            expect(server.check(DOUBLE, kernel(number)), "passed")
            seen += libraries(tmp_path) - {*seen}
        wait_until(lambda: libraries(tmp_path) == {seen[0], seen[2]})
        expect(server.check(DOUBLE, kernel(2)), "passed")


def test_a_build_for_another_cpu_is_not_taken_from_the_cache(tmp_path, monkeypatch):
    (compiler := tmp_path / "c++").touch(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    keys = set()
    for feature in ("A", "B", "A"):
        compiler.write_text(f'#!/bin/sh\nexec c++ -DFEATURE_{feature} "$@"\n')
        keys.add(key_of(Recipe(language="extension", arguments={"kind": "library"}, files={})))
    assert len(keys) == 2
