"""What a job leaves out of the user's files, counted and explained."""

from dataclasses import dataclass, field


@dataclass
class Omissions:
    counts: dict[str, int] = field(default_factory=dict)  # by kind, as the JSON's `left_out`
    notices: list[str] = field(default_factory=list)

    def add(self, kind: str, count: int, notice: str) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + count
        self.notices.append(notice)
