"""Prints results as Markdown tables, a row at a time."""


def header(title: str, labels: list[str], figures: list[str]) -> None:
    """The columns of `labels` come first, and those of `figures` are aligned to the right."""
    rule = "|---" * len(labels) + "|--:" * len(figures)
    print(f"\n{title}\n\n| {' | '.join(labels + figures)} |\n{rule}|")


def row(*cells: object) -> None:
    def show(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"

    print(f"| {' | '.join(map(show, cells))} |", flush=True)
