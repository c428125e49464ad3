"""Which waiting job goes to which device, and when."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from .._models.job import Machine
from .base import Executor

_MAX_TIMES_PASSED = 8


@dataclass(eq=False)
class Seat:
    """A device, as the queue sees it."""

    executor: Executor
    machine: Machine | None = None
    fault: str | None = None  # why it is set aside
    is_gone: bool = False
    warm_task: int | None = None
    tickets: list["Ticket"] = field(default_factory=list)
    last_turn: int = -1

    def has_room_for(self, ticket: "Ticket") -> bool:
        """Jobs that must compile first have places of their own, so that they hold no other up."""
        places = self.executor.builds_at_once + 1 if ticket.compiles else 1
        return sum(each.compiles == ticket.compiles for each in self.tickets) < places


@dataclass(eq=False)
class Ticket:
    client: str
    task: int
    compiles: bool
    model: str | None = None  # of device, if it must have one
    failed_on: Seat | None = None
    seat: Seat | None = None
    times_passed: int = 0
    called: anyio.Event = field(default_factory=anyio.Event)


class Turns:
    """Clients take turns. A client's own jobs go in order, but for those whose task is warm."""

    def __init__(self) -> None:
        self.seats: list[Seat] = []
        self._waiting: list[Ticket] = []
        self._last_turns: dict[str, int] = {}  # of the clients that have jobs
        self._turns = itertools.count()

    def join(self, ticket: Ticket) -> None:
        self._waiting.insert(0 if ticket.failed_on else len(self._waiting), ticket)
        self.call_next()

    def leave(self, ticket: Ticket) -> None:
        (ticket.seat.tickets if ticket.seat else self._waiting).remove(ticket)
        if ticket.client in self._last_turns and not any(
            each.client == ticket.client
            for each in itertools.chain(self._waiting, *(seat.tickets for seat in self.seats))
        ):
            del self._last_turns[ticket.client]
        self.call_next()

    def call_next(self) -> None:
        while pair := self._next():
            ticket, seat = pair
            self._waiting.remove(ticket)
            seat.tickets.append(ticket)
            seat.last_turn = self._last_turns[ticket.client] = next(self._turns)
            ticket.seat, seat.warm_task = seat, ticket.task
            ticket.called.set()

    def _next(self) -> tuple[Ticket, Seat] | None:
        pairs = [
            (ticket, seat)
            for ticket in self._waiting
            for seat in self._suited_to(ticket)
            if seat.has_room_for(ticket)
        ]
        if not pairs:
            return None
        client = min((each.client for each, _ in pairs), key=self._last_turn_of)
        pairs = [each for each in pairs if each[0].client == client]
        oldest = pairs[0][0]
        if oldest.times_passed < _MAX_TIMES_PASSED:
            warm = [(ticket, seat) for ticket, seat in pairs if seat.warm_task == ticket.task]
            pairs = warm or pairs
        chosen = pairs[0][0]
        oldest.times_passed += chosen is not oldest
        seats = [seat for ticket, seat in pairs if ticket is chosen]
        return chosen, min(
            seats,
            key=lambda each: (len(each.tickets), each.warm_task != chosen.task, each.last_turn),
        )

    def _last_turn_of(self, client: str) -> int:
        return self._last_turns.get(client, -1)

    def _suited_to(self, ticket: Ticket) -> Sequence[Seat]:
        """No wish may leave a job with nowhere to go: it is then told what is wrong there."""
        seats = [each for each in self.seats if not each.fault] or self.seats
        if failed := ticket.failed_on:  # its neighbours may have gone with it
            seats = [each for each in seats if each is not failed] or seats
            seats = [each for each in seats if each.executor.host != failed.executor.host] or seats
        of_model = (
            each for each in seats if each.machine and each.machine.device_name == ticket.model
        )
        return list(of_model) or seats
