"""`python -m checkpoint_engine --uds PATH` is `rollcast ps --uds PATH`."""

from rollcast.compat.ps import run_from_cli

if __name__ == "__main__":
    run_from_cli()
