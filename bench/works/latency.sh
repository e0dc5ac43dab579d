#!/usr/bin/env bash
# The time from making a record to a sink in another process, at 1,000 records a second.
# shellcheck source-path=SCRIPTDIR/..
source lib/records.sh

Cairn() { bridge COUNT="$1" ROWS=1 EVERY=1ms LATENCY=true; }

EVPath() {
    start_sink build/peer receive-paced "$@"
    start sender build/peer send-paced "$@" "$(address_in sink)"
}

for ((round = 1; round <= ROUNDS; round++)); do
    for side in Cairn EVPath; do
        pass bridge "$side" "$(size 4000 100)" 1
        note "$side" 'Median, µs' "${timed% *} / 1000" '99th percentile, µs' "${timed#* } / 1000"
    done
done
table 'Latency of a bridge at 1,000 records a second'
ratio Cairn EVPath 'Median, µs'
chart latency 'Median, µs'
