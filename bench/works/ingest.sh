#!/usr/bin/env bash
# What it costs to take and store 200 simulated counters a second from each of 1,000 connections.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

# The window is one round of the store's turns to compress, and the first turn comes after half a minute.
hosts=$(size 1000 3) warm=$(size 30 1) window=$(size 60 2) cost='M values a CPU-second'

watch() {
    local before after
    sleep "$warm"
    before=$(build/cpu "$2")
    sleep "$window"
    after=$(build/cpu "$2")
    note "$1" "$cost" "$hosts * 200 * $window / ($after - $before)" 'Peak RSS MiB' "$(mebibytes "$2" VmHWM)"
}

# ranger SIDE FLUSH
ranger() {
    start_ranger
    start_load "$hosts"
    deploy "$(fill ingest FLUSH="$2")"
    sleep "$warm"
    watch_ranger "$window"
    finish_load "$hosts"
    note "$1" "$cost" "200 * $(stored_in_window) / $used" 'Peak RSS MiB' "$peak"
}

holds() {
    ask http://127.0.0.1:8428/internal/force_flush
    [[ $(ask http://127.0.0.1:8428/metrics | awk '/^vm_rows\{type="storage/ { rows += $2 } END { print rows }') == "$1" ]]
}

# victoria SIDE PROTOCOL PORT SECONDS_A_MESSAGE
victoria() {
    local server rounds=$(((warm + window + $4) / $4 * $4))
    # Each open `put` connection counts as an insert, and by default it allows 4 for each CPU.
    start victoria victoria-metrics -httpListenAddr 127.0.0.1:8428 -opentsdbListenAddr 127.0.0.1:4242 -storageDataPath "$dir/victoria" \
        -maxConcurrentInserts $((hosts + 8))
    server=$pid
    await 30 'VictoriaMetrics answers' ask http://127.0.0.1:8428/health -o /dev/null 2>/dev/null
    start feed "$BIN/examples/feed-bench" "$2" "$3" "$hosts" "$rounds" "$4"
    watch "$1" "$server"
    wait "$pid" || fail "the feed failed"
    await 30 "VictoriaMetrics holds $((hosts * 200 * rounds)) values" holds $((hosts * 200 * rounds))
}

next_side && ranger Cairn 0s
next_side && ranger 'Cairn, flush 10 s' "$(size 10s 1s)"
next_side && victoria 'VictoriaMetrics, put' put 4242 1
next_side && victoria 'VictoriaMetrics, remote write' remote-write 8428 1
next_side && victoria 'VictoriaMetrics, remote write 10 s' remote-write 8428 "$(size 10 2)"
table "Storing 200 values a second from each of $hosts connections"
ratio Cairn 'VictoriaMetrics, put' "$cost" 'at least' 4
ratio 'Cairn, flush 10 s' 'VictoriaMetrics, put' "$cost" 'at least' 12
ratio Cairn 'VictoriaMetrics, remote write' "$cost"
ratio 'Cairn, flush 10 s' 'VictoriaMetrics, remote write 10 s' "$cost"
chart ingest "$cost"
