# shellcheck shell=bash source-path=SCRIPTDIR/..
# What the works that pass numbered records to a sink share.
#
# Such a work defines a function for each side, which takes a number of records and the records in each call, and starts
# its last process with `start_sink`. That prints one line when it has all the records: their number, the number out of
# place, their checksum, and what it timed.
source lib/figures.sh

# The seconds that a side may take before it has failed.
patience=120
rate='M records/s'

start_sink() {
    mkfifo "$dir/result"
    "$@" 2>"$dir/sink.log" >"$dir/result" &
    pids+=($!)
    exec {result}<"$dir/result"
}

# bridge KEY=VALUE...: a patrol that sends to a ranger.
bridge() {
    export CAIRN_DIR=$dir/state CAIRN_RANGER=127.0.0.1:7700
    cairn init >"$dir/init.log" 2>&1 || fail "cairn init failed"
    start_sink "$BIN/examples/cairn-bench" ranger --listen "$CAIRN_RANGER"
    address_in sink >/dev/null
    start patrol "$BIN/examples/cairn-bench" patrol --name bench --min-interval 0s
    deploy "$(fill bridge "$@")"
}

# pass KIND SIDE COUNT ROWS: runs a side once, checks what arrived, and sets `timed` and `cpu`. KIND is for `expect`.
pass() {
    local side=$2 count=$3 expected records misplaced checksum more
    expected=$(build/expect "$1" "$count")
    next_side
    times >"$dir/before"
    "$side" "$count" "$4"
    read -r -t "$patience" records misplaced checksum timed <&"$result" ||
        fail "$side ended, or took over $patience s, without all its $count records"
    stop_all
    times >"$dir/after"
    more=$(cat <&"$result")
    exec {result}<&-
    [[ "$records $misplaced $checksum" == "$count 0 $expected" && -z $more ]] ||
        fail "$side should have $count records with checksum $expected, and has $records, $misplaced of them out of" \
            "place, with $checksum${more:+; then more came}"
    # The second line of `times` has the children's user and system time, each as 1m2.345s.
    cpu=$(awk -F '[ms ]+' 'FNR == 2 { cpu = 60 * ($1 + $3) + $2 + $4 - cpu } END { print cpu }' "$dir/before" "$dir/after")
}

# race KIND "SIDE COUNT ROWS"...: measures the sides in turn, so that all meet the same noise.
race() {
    local round entry side count rows
    for ((round = 1; round <= ROUNDS; round++)); do
        for entry in "${@:2}"; do
            read -r side count rows <<<"$entry"
            pass "$1" "$side" "$count" "$rows"
            note "$side, $rows a call" "$rate" "$count / $timed / 1e6" 'CPU ns a record' "1e9 * $cpu / $count"
        done
    done
}
