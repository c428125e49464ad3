"""A Triton kernel that waits for its device is compiled meanwhile, with the GPU hidden."""

from support import DOUBLE, SLEEPER, code, expect, wait_until

KERNEL = code("""
    import triton
    import triton.language as tl

    triton.knobs.compilation.listener = lambda **facts: print("from the cache:", facts["cache_hit"])

    @triton.autotune([triton.Config({"BLOCK": n}) for n in (256, 512)], ["n"], cache_results=True)
    @triton.jit
    def double(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

    def kernel_function(x):
        if x.is_meta:
            BEFORE_THE_LAUNCH
        out, n = torch.empty(x.shape, device=x.device), x.numel()
        double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n)
        return out
""")
INSISTS_ON_CUDA = "with torch.cuda.device(x.device): x = x.cuda().to('cuda:0'); assert x.is_cuda"


def test_its_runner_finds_it_in_the_cache(server):
    holder = server.start(SLEEPER)
    kernel = KERNEL.replace("BEFORE_THE_LAUNCH", INSISTS_ON_CUDA)
    waiter = server.start(kernel, "was compiled ahead", timed=False)
    server.call("cancel_run", run_id=holder)
    assert server.finish("get_run", run_id=waiter)["status"] == "passed"
    log = server.log(waiter)
    assert "from the cache: True" in log and "from the cache: False" not in log


def test_a_runner_waits_for_its_cache_when_the_zygote_is_late(server):
    kernel = KERNEL.replace("BEFORE_THE_LAUNCH", "pass")
    expect(server.check(DOUBLE, kernel), "passed")
    (zygote,) = server.process.children()
    zygote.suspend()
    try:
        run_id = server.start(kernel, "starting", timed=False)
        server.call("get_run", run_id=run_id, wait_s=2)
    finally:
        zygote.resume()
    expect(server.finish("get_run", run_id=run_id), "passed")
    log = server.log(run_id)
    assert "from the cache: True" in log and "from the cache: False" not in log


def test_a_hang_there_neither_holds_it_up_nor_counts_against_it(server, home):
    holder = server.start(SLEEPER)
    kernel = KERNEL.replace("BEFORE_THE_LAUNCH", "open('hung', 'w'); __import__('time').sleep(120)")
    waiter = server.start(kernel, "queued", timed=False, timeout_s=100)
    wait_until(lambda: list(home.glob("cache/scratch/*/*/kernel/hung")))
    server.call("cancel_run", run_id=holder)
    assert server.call("get_run", run_id=waiter, wait_s=60)["status"] == "passed"
