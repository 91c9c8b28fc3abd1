#!/usr/bin/env bash
# Print the tables of docs/results.md. The variable MODEL names the network that is compared with the warp
# and with the nearest photo.
# Usage: evaluate_table.sh NEW_DIRECTORY [PHOTO_DIRECTORY...]
set -euo pipefail
output_directory=$1
shift
mkdir "$output_directory"
model=${MODEL:-mini}
export OMP_NUM_THREADS=1 # The tables are computed in parallel.

print_table() {
    printf '\n### %s\n\n' "$1"
    swm evaluate --model "$model" --markdown "${@:2}"
}

evaluate_real_streets() {
    local db
    for photo_directory; do
        db=$(mktemp -d "$output_directory/street.XXXX")
        swm ingest "$photo_directory" --db "$db"
        swm depth --db "$db"
        swm index --db "$db"
        print_table "$photo_directory" --db "$db" --length 35 --frames 37 --fps 10
    done
}

evaluate_real_streets "$@" >"$output_directory/real.md" &
real_pid=$!

# No bundled model was trained on this seed.
cat >"$output_directory/city.toml" <<END
seed = 1001
length_m = 80
panorama_width = 1536
clips = 9
frames = 45
END
swm synth --db "$output_directory/city" --config "$output_directory/city.toml"
swm index --db "$output_directory/city"
print_table "Ablations on the synthetic city" --db "$output_directory/city" --ablations all \
    --sequences 4 --frames 29 --size 256x144 --metrics mpsnr,flicker >"$output_directory/ablations.md" &
ablations_pid=$!
print_table "Synthetic city" --db "$output_directory/city"

wait $real_pid
wait $ablations_pid
cat "$output_directory/real.md" "$output_directory/ablations.md"
