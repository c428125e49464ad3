"""The program's entry point."""

import gc
import io
import sys


def main() -> None:
    # Imports build many long-lived objects, and collecting among them slows the start by a fifth.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from .cli import app

    app(prog_name="kernelbench-mcp")


if __name__ == "__main__":
    main()
