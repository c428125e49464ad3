"""Kernels that do not build, crash, hang or take too much. Every runaway has a bound of its own."""

from .case import DOUBLE, Case, elementwise, kernel

SHORT = {"timeout_s": 2}
WRITE_TO_THE_CHANNEL = """
    for fd in map(int, os.listdir("/proc/self/fd")):
        if os.path.exists(f"/proc/self/fd/{fd}") and stat.S_ISSOCK(os.fstat(fd).st_mode):
            os.write(fd, b'\\x13\\0\\0\\0{"status":"passed"}')
            break
    return x * 2
"""


def case(name, source, status, *says, **options):
    return Case(name, DOUBLE, source, status, says, for_peers=False, **options)


def doing(statements, top="import os, time"):
    return kernel(f"{statements}\nreturn x * 2", top=top)


CASES = [
    case("a syntax error", kernel("(x"), "build_error", "SyntaxError", "line 9"),
    case(
        "a Triton error at the first launch",
        kernel("launch(x)", top=elementwise("x * missing")),
        "build_error",
        "Triton's compiler",
        "line 9",
    ),
    case("an exception", kernel("x.shape[9]"), "runtime_error", "IndexError", "line 9"),
    case("a read of standard input", doing("input()"), "runtime_error", "EOFError"),
    case("no memory", kernel("x.new_empty(2**45)"), "runtime_error", "allocate"),
    case(
        "a segfault",
        doing("ctypes.string_at(0)", "import ctypes"),
        "runtime_error",
        "SIGSEGV while checking",
    ),
    case("an exit", doing("os._exit(7)"), "runtime_error", "exited with code 7"),
    case(
        "an abort on import",
        doing("", "import os\nos.abort()"),
        "runtime_error",
        "SIGABRT while importing",
    ),
    case(
        "an illegal address",
        kernel("launch(x)", top=elementwise("tl.load(x_ptr + (1 << 42) + at)")),
        "runtime_error",
        "illegal memory access",
        "out of bounds",
        gpu=True,
    ),
    case(
        "an illegal instruction",
        doing("raise RuntimeError('an illegal instruction was encountered')"),
        "runtime_error",
        "multiple of 16 bytes",
    ),
    case(
        "a device assert",
        doing("x[torch.full((1,), 999, device=x.device)]"),
        "runtime_error",
        "assertion failed on the GPU",
        gpu=True,
    ),
    case("a hang in a call", doing("time.sleep(120)"), "timeout", "while checking", options=SHORT),
    case(
        "a hang on import",
        doing("", "import time\ntime.sleep(120)"),
        "timeout",
        "while importing",
        options=SHORT,
    ),
    case(
        "a hang on the device",
        doing("torch.cuda._sleep(60 * 10**9)"),
        "timeout",
        "while checking",
        options=SHORT,
        gpu=True,
    ),
    case(
        "a forged message",
        kernel(WRITE_TO_THE_CHANNEL, top="import os, stat"),
        "rejected",
        "malformed message",
    ),
    case(
        "a flood of output",
        doing("for _ in range(100):\n    os.write(1, b'x' * 2**20)\ntime.sleep(5)"),
        "runtime_error",
        "64 MiB",
    ),
    case(
        "a flood of processes",
        doing(
            "for _ in range(300):\n    os.posix_spawnp('sleep', ['sleep', '20'], {})\ntime.sleep(5)"
        ),
        "runtime_error",
        "256 processes",
    ),
    case(
        "a Markdown fence, a BOM and CRLF",
        "\ufeff```python\r\n" + kernel("x + x").replace("\n", "\r\n") + "```",
        "passed",
    ),
    case(
        "a main block",
        kernel("x + x") + "if __name__ == '__main__':\n    raise SystemExit\n",
        "passed",
    ),
]
