#!/usr/bin/env bash
# Download the Panoramax panoramas in a bounding box, and generate a drive between two locations in it.
# The variable API selects another Panoramax server.
# Usage: box_to_video.sh WEST,SOUTH,EAST,NORTH FROM_LAT,LON TO_LAT,LON OUTPUT_DIRECTORY [options of swm generate]
set -euo pipefail
bbox=$1
start=$2
destination=$3
output_directory=$4
shift 4
export SWM_DB=$output_directory/db

swm ingest panoramax --bbox "$bbox" --panoramas ${API:+--api "$API"}
swm depth
swm index
swm generate --from "$start" --to "$destination" --out "$output_directory/video.mp4" "$@"
