"""Draws the sampling benchmark's main table."""

from pathlib import Path

from matplotlib.figure import Figure

_STYLES = {
    "floor": ("|", "#555555"),
    "Rollcast": ("o", "#d1495b"),
    "llama.cpp": ("s", "#00798c"),
    "torch top-k": ("^", "#edae49"),
    "torch sort": ("D", "#30638e"),
}


def plot_times(results: dict[str, dict[str, float]], path: Path) -> None:
    """`results` has each contender's seconds, by case."""
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplots()
    for name, (marker, colour) in _STYLES.items():
        points = [
            (times[name] * 1e3, y) for y, times in enumerate(results.values()) if name in times
        ]
        xs, ys = zip(*points, strict=True)
        axes.scatter(
            xs,
            ys,
            marker=marker,
            color=colour,
            label=name,
            s=120 if name == "floor" else 45,
            zorder=2,
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("milliseconds a call: batch 32, vocabulary 128,256, f32")
    axes.set_yticks(range(len(results)), list(results), fontsize=8)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False)
    figure.savefig(path, dpi=110)
