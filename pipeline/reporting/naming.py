"""The names and the order that the user gives to a report's rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pipeline.config.documents import suggest
from pipeline.errors import InputError
from pipeline.reporting.entries import Entry


@dataclass(frozen=True)
class Naming:
    new_names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()  # of new names

    @classmethod
    def parse(cls, renames: Iterable[str], order: Iterable[str], names: Collection[str]) -> Self:
        """From `--rename OLD=NEW` and `--order NAME`, for rows that have these names."""
        new_names = {}
        for option in renames:
            # A sweep's rows have `=` in their names, so the longest name that fits is meant.
            old = max(
                (name for name in names if option.startswith(f"{name}=")), key=len, default=""
            )
            if not (old and (new := option[len(old) + 1 :].strip())):
                raise InputError(
                    f"--rename {option} should be OLD=NEW, where OLD is a row's name. "
                    f"The rows are: {'; '.join(names)}."
                )
            new_names[old] = new
        known = [*names, *new_names.values()]
        wanted = [
            name.strip()
            for option in order
            for name in ([option] if option in known else option.split(","))
        ]
        for name in wanted:
            if name not in known:
                raise InputError(f"--order {name}: no row has this name. {suggest(name, known)}")
        return cls(new_names, [new_names.get(name, name) for name in wanted])

    def name(self, old: str) -> str:
        return self.new_names.get(old, old)

    def place(self, *names: str) -> int:
        """Where a row with any of these names goes. Rows that were not ordered come last."""
        places = (self.order.index(name) for name in names if name in self.order)
        return next(places, len(self.order))

    def applied_to(self, entries: Iterable[Entry]) -> list[Entry]:
        """A model's name stands for all of its rows, such as `ncat (best)` and `ncat (raw)`."""

        def renamed(entry: Entry) -> Entry:
            model = entry.results.model.name
            by_model = self.name(model) + entry.label.removeprefix(model)
            return replace(entry, label=self.new_names.get(entry.label, by_model))

        return sorted(
            map(renamed, entries),
            key=lambda entry: self.place(entry.label, self.name(entry.results.model.name)),
        )
