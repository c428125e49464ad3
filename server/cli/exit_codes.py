"""What a command's exit code says."""

FAILED, BAD_REQUEST, OUR_SIDE = 1, 2, 3

_BY_STATUS = {
    "passed": 0,
    **dict.fromkeys(("incorrect", "build_error", "runtime_error", "timeout", "rejected"), FAILED),
    "bad_task": BAD_REQUEST,
}


def exit_code_of(status: str) -> int:
    return _BY_STATUS.get(status, OUR_SIDE)
