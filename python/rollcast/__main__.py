"""The `rollcast` command: resolves hub ids and finds libllama, then becomes the native program."""

import os
import sys
from importlib import metadata
from pathlib import Path

from rollcast import _core, _hub
from rollcast.errors import Error

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FALLBACK_DEMO_MODEL = "openai-community/gpt2"
_MODEL_FLAGS = ("--model", "--model-path", "--checkpoint-path")
_WAIT_FLAGS = ("--checkpoint-engine-wait-weights-before-ready", "--wait-for-initial-weights")


def _split_assignments(arguments: list[str]) -> list[str]:
    """Rewrites `--model=x` as `--model x`, for the flags that are looked at here."""
    flags = (*_MODEL_FLAGS, "--load-format", "--served-model-name")
    return [
        part
        for argument in arguments
        for part in (argument.split("=", 1) if argument.split("=")[0] in flags else [argument])
    ]


def _value_at(arguments: list[str], *flags: str) -> int | None:
    return next((i + 1 for i, flag in enumerate(arguments[:-1]) if flag in flags), None)


def _demo_model() -> list[str]:
    try:
        name, folder = DEMO_MODEL, _hub.download(DEMO_MODEL, weights=True)
    except Error as error:
        print(f"rollcast: {error}\nrollcast: using {FALLBACK_DEMO_MODEL} instead", file=sys.stderr)
        name, folder = FALLBACK_DEMO_MODEL, _hub.download(FALLBACK_DEMO_MODEL, weights=True)
    return ["--model", folder, "--served-model-name", name]


def _resolve_model(command: str, arguments: list[str]) -> list[str]:
    at = _value_at(arguments, *_MODEL_FLAGS)
    if at is None:
        return [*arguments, *_demo_model()] if command == "demo" else arguments
    name = arguments[at]
    if not _hub.is_hub_id(name):
        return arguments
    load_format = _value_at(arguments, "--load-format")
    dummy = load_format is not None and arguments[load_format] == "dummy"
    dummy = dummy or any(flag in arguments for flag in _WAIT_FLAGS)
    resolved = [*arguments[:at], _hub.download(name, weights=not dummy), *arguments[at + 1 :]]
    if command != "update" and "--served-model-name" not in arguments:
        resolved += ["--served-model-name", name]
    return resolved


def _find_libllama() -> None:
    needed = _core.LLAMA_CPP_PYTHON  # Empty when this build is linked to a libllama.
    if not needed or "ROLLCAST_LIBLLAMA" in os.environ:
        return
    advice = 'pip install "rollcast[serve]"'
    try:
        installed = metadata.distribution("llama-cpp-python")
    except metadata.PackageNotFoundError:
        raise Error(f"the server needs libllama: {advice}") from None
    if installed.version != needed:  # Another release would load, and then misread our structs.
        raise Error(
            f"the server needs llama-cpp-python {needed}, not {installed.version}: {advice}"
        )
    os.environ["ROLLCAST_LIBLLAMA"] = str(installed.locate_file("llama_cpp/lib/libllama.so"))


def main() -> None:
    command, arguments = sys.argv[1:2], _split_assignments(sys.argv[2:])
    try:
        if command and not {"-h", "--help"} & set(arguments):
            if command[0] in ("serve", "demo"):
                _find_libllama()
            if command[0] in ("serve", "demo", "update"):
                arguments = _resolve_model(command[0], arguments)
    except Error as error:
        sys.exit(f"rollcast: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    os.environ.setdefault("ROLLCAST_PYTHON", sys.executable)  # It renders chat templates.
    program = Path(_core.__file__).parent / "bin/rollcast"
    os.execv(program, ["rollcast", *command, *arguments])


if __name__ == "__main__":
    main()
