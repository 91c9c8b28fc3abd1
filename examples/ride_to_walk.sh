#!/usr/bin/env bash
# From a 360-degree video of a ride and its GPX track, generate a walk 1 m to the right of the track.
# Set BLURRED=1 if the faces and license plates in the video are already blurred.
# Usage: ride_to_walk.sh VIDEO TRACK.gpx OUTPUT_DIRECTORY [options of swm generate]
set -euo pipefail
video=$1
track=$2
output_directory=$3
shift 3
export SWM_DB=$output_directory/db

swm ingest "$video" --gpx "$track" --projection equirectangular --spacing 4 ${BLURRED:+--no-blur}
swm depth
swm index
swm generate --route "$track" --camera walk --side 1 --out "$output_directory/video.mp4" "$@"
