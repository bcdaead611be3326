#!/usr/bin/env bash
# Tests and times Rollcast on this machine's NVIDIA GPUs. It uses no network but loopback.
#
#   ./run [updates] [kills] [sampling] [sanitizer] [python] [bench-updates] [bench-sampling]
#
# By default, all that can run here. `kills` needs NCCL, `sanitizer` needs compute-sanitizer, and
# `python` and `bench-sampling` need Python 3.12 with torch and pytest.
set -uo pipefail
cd "$(dirname "$0")" || exit
export PATH="$PWD/bin:$PATH" PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}"
export LD_LIBRARY_PATH="$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export PYTHONUNBUFFERED=1 ROLLCAST_TEST_DEVICE=cuda NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1

# Where NCCL is installed at all, it has mostly come with torch.
nccl=$(python3 -c 'import nvidia.nccl as n; print(*n.__path__)' 2>/dev/null) &&
  LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$nccl/lib"

has_python() { python3 -c 'import pytest, rollcast, torch; assert torch.cuda.is_available()'; }

sanitize() {
  local tool status=0 tests='*.EachPathOfTheKernels*:*.NothingPast*:*.Drafts*:*.RowsWithNoOrdinary*'
  tests+=':*.FiltersGoBy*:*.InfiniteLogits*:*.ABadPerRow*:*.WholeRowsOfManyParts*'
  for tool in memcheck racecheck synccheck initcheck; do
    compute-sanitizer --tool "$tool" --error-exitcode 1 rollcast_tests --gtest_brief=1 \
      --gtest_filter="$tests" || status=1
  done
  return "$status"
}

run_part() {
  case $1 in
    # Ranks are threads here, and NCCL refuses those that share a GPU.
    updates) ROLLCAST_COLLECTIVE=0 rollcast_tests --gtest_brief=1 \
      --gtest_filter='EveryDevice.*:Updates.*:EveryFabric*:Pipeline.*' ;;
    # On their own, since a process that has used CUDA cannot fork one that does.
    kills) rollcast_tests --gtest_brief=1 --gtest_filter='Kills*/zmq' ;;
    sampling) rollcast_tests --gtest_brief=1 --gtest_filter='EveryBackend.*' ;;
    sanitizer) sanitize ;;
    bench-sampling) has_python && python3 benchmarks/gpu_sampling.py ;;
    python) has_python && python3 -m pytest -q -rfE --rootdir=. -c /dev/null tests ;;
    bench-updates) if has_python; then python3 benchmarks/on_device.py; else
      bench_updates on-device --device=cuda --layers=30 --width=4096 --rounds=5; fi ;;
    *) echo "run: unknown part '$1'" >&2 && false ;;
  esac
}

rollcast devices
if ! rollcast devices | grep '^cuda:0 ' >/dev/null; then
  echo "run: there is no CUDA device to run on" >&2
  exit 1
fi
if [ $# -eq 0 ]; then
  set -- updates sampling bench-updates
  if has_python; then set -- "$@" kills python bench-sampling; fi
  if command -v compute-sanitizer >/dev/null; then set -- "$@" sanitizer; fi
  echo "Running: $*"
fi
failed=()
for part in "$@"; do
  printf '\n== %s\n' "$part"
  run_part "$part" || failed+=("$part")
done
[ ${#failed[@]} -eq 0 ] || { echo "Failed: ${failed[*]}" >&2 && exit 1; }
