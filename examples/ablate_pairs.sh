#!/usr/bin/env bash
# Fine-tune `mini` on same-time and on cross-temporal pairs at an equal budget, and measure how much of a reference's
# parked cars leaks into each model's video.
# Usage: ablate_pairs.sh OUTPUT_DIRECTORY
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
output_directory=$1
mkdir -p "$output_directory"
cat >"$output_directory/ablation.toml" <<TOML
init = "mini"
steps = 600
learning_rate = 1.5e-3
warmup = 50
decoder_pixels = 96
validation = 0
data = { scenarios = ["clear"], aligned_share = 0 }
TOML

for pairing in same-time cross-temporal; do
    pair_options=()
    [ $pairing = cross-temporal ] || pair_options=(--same-time)
    db_options=()
    for seed in 1 2 3 4; do
        swm synth --db "$output_directory/city$seed" --seed $seed --config "$script_directory/mini_city.toml"
        swm index --db "$output_directory/city$seed"
        swm pair --db "$output_directory/city$seed" "${pair_options[@]}"
        db_options+=(--db "$output_directory/city$seed")
    done
    swm train "${db_options[@]}" --config "$output_directory/ablation.toml" --out "$output_directory/$pairing"
    echo "With $pairing pairs:"
    python "$script_directory/../benchmarks/mini.py" leak "$output_directory/$pairing"
done
