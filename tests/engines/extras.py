"""A plug-in of a test's own, to put a fault or a need into an engine."""

import os
import textwrap


def with_plug_in(folder, source):
    """Variables with which either engine also runs `source`, in each process."""
    (folder / "extra.py").write_text(f"def register():\n{textwrap.indent(source, '    ')}")
    (about := folder / "extra-0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: extra\nVersion: 0\n")
    groups = ("sglang.srt.plugins", "vllm.general_plugins")
    (about / "entry_points.txt").write_text(
        "".join(f"[{g}]\nextra = extra:register\n" for g in groups)
    )
    return {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{folder}"}
