"""The tables of `profile-model` and `test-model`."""

from rich.console import Console

from kernelbench_core import ModelProfile, ModelVerdict

from .tables import duration, number, print_table


def show_hotspots(console: Console, profile: ModelProfile) -> None:
    print_table(
        console,
        ["module", "share>", "with children>", "calls>", "ceiling>", "task"],
        (
            (
                each.name,
                number(each.share, ".1%"),
                number(each.share_with_children, ".1%"),
                each.calls,
                number(each.ceiling),
                each.task,
            )
            for each in profile.hotspots
        ),
    )


def show_swaps(console: Console, verdict: ModelVerdict) -> None:
    def saved(time_us: float | None) -> str | None:
        return None if time_us is None else f"{'-' * (time_us < 0)}{duration(abs(time_us)) or 0}"

    rows = ((each.name, each.hits, saved(each.saved_us)) for each in verdict.swaps if each.hits)
    print_table(console, ["swap", "hits>", "saved>"], rows)
