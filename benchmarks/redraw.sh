#!/usr/bin/env bash
# Redraws every figure and table under docs/figures from the committed result rows.
set -euo pipefail
cd "$(dirname "$0")/.."
for grid in atari tasks control falling hopper files; do
    python -m sb3_ilcr report "benchmarks/results/$grid.jsonl" --out "docs/figures/$grid"
done
