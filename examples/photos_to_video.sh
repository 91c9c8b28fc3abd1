#!/usr/bin/env bash
# Generate a video from a directory of geotagged photos and a route file, and an HTML page of every stage.
# Usage: photos_to_video.sh PHOTOS ROUTE OUTPUT_DIRECTORY [options of swm generate]
set -euo pipefail
photo_directory=$1
route=$2
output_directory=$3
shift 3
export SWM_DB=$output_directory/db

swm ingest "$photo_directory"
swm depth
swm index
swm generate --route "$route" --out "$output_directory/video.mp4" "$@"
swm inspect --html "$output_directory/page.html"
