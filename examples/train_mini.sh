#!/usr/bin/env bash
# Retrain the bundled models into OUTPUT_DIRECTORY/mini and OUTPUT_DIRECTORY/interpolator.
# The variable CITIES sets the number of synthetic cities. Rerun the script to resume.
# Usage: train_mini.sh OUTPUT_DIRECTORY
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
output_directory=$1

db_options=()
for seed in $(seq 1 "${CITIES:-8}"); do
    swm synth --db "$output_directory/city$seed" --seed "$seed" --config "$script_directory/mini_city.toml"
    swm index --db "$output_directory/city$seed"
    swm pair --db "$output_directory/city$seed" --same-time # docs/models.md gives the reason.
    db_options+=(--db "$output_directory/city$seed")
done

for model in mini interpolator; do
    swm train "${db_options[@]}" --config "$script_directory/$model.toml" --out "$output_directory/$model"
done
