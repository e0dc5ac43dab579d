#!/usr/bin/env bash
# Records of random floats, from one process to a sink in another, over loopback.
# shellcheck source-path=SCRIPTDIR/..
source lib.sh

Cairn() {
    local address
    "$CAIRN" init --dir "$dir/state" >"$dir/init.log" 2>&1 || fail "cairn init failed"
    start_sink "$CAIRN" ranger --listen 127.0.0.1:0 --dir "$dir/state"
    address=$(sink_address)
    start patrol "$CAIRN" patrol --name bench --min-interval 0s --ranger "$address" --dir "$dir/state"
    "$CAIRN" deploy "$(graph bridge "$@")" --ranger "$address" --dir "$dir/state" >"$dir/deploy.log" 2>&1 ||
        fail "cairn deploy failed"
}

EVPath() {
    local contact
    start_sink build/peer receive "$@"
    contact=$(sink_address)
    start sender build/peer send "$@" "$contact"
}

few=$((512 * SCALE)) many=$((10240 * SCALE))
rounds bridge "Cairn $many 1024" "Cairn $few 1" "EVPath $few 1" "EVPath $many 256"
report "Bridge between two processes" "Cairn/1024 EVPath/1 5" "Cairn/1 EVPath/1" "Cairn/1024 EVPath/256"
