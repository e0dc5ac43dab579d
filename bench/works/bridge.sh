#!/usr/bin/env bash
# Records of random floats, from one process to a sink in another, over loopback.
# shellcheck source-path=SCRIPTDIR/..
source lib/records.sh

Cairn() { bridge COUNT="$1" ROWS="$2" EVERY=0s LATENCY=false; }

EVPath() {
    start_sink build/peer receive "$@"
    start sender build/peer send "$@" "$(address_in sink)"
}

few=$(size 512000 512) many=$(size 10240000 10240)
race bridge "Cairn $many 1024" "Cairn $few 1" "EVPath $few 1" "EVPath $many 256"
table 'Bridge between two processes'
ratio 'Cairn, 1024 a call' 'EVPath, 1 a call' "$rate" 'at least' 10
ratio 'Cairn, 1 a call' 'EVPath, 1 a call' "$rate"
ratio 'Cairn, 1024 a call' 'EVPath, 256 a call' "$rate"
chart bridge "$rate"
