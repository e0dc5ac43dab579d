# shellcheck shell=bash
# What the scripts in works/ share. bench/run starts each in bench/, with ROUNDS, SCALE and CAIRN set.
#
# A work defines a function for each side, which takes a number of records and the records in each call. That function
# starts its processes with `start_sink` and `start`. The sink prints one line when it has all the records: their
# number, the number out of place, their checksum, and the seconds since the first was made.
set -euo pipefail
: "${CAIRN:?run this through bench/run}"

# The seconds that a side may take before it has failed.
patience=120
scratch=$(mktemp -d)
# The files of the side that is running.
dir=$scratch/side
pids=()
trap 'stop_all; rm -rf "$scratch"' EXIT

fail() {
    echo "bench/run: $*" >&2
    tail -n 20 "$dir"/*.log >&2
    exit 1
}

# start NAME COMMAND...: starts a process whose output goes to NAME.log.
start() {
    "${@:2}" >"$dir/$1.log" 2>&1 &
    pids+=($!)
}

# start_sink COMMAND...: starts the process that prints the result.
start_sink() {
    mkfifo "$dir/result"
    "$@" 2>"$dir/sink.log" >"$dir/result" &
    pids+=($!)
    exec {result}<"$dir/result"
}

# Prints the address that the sink's process says that it listens on.
sink_address() {
    local tries
    for ((tries = 0; tries < 200; tries++)); do
        sed -nE 's/.*listening on ([^ ]+).*/\1/p' "$dir/sink.log" | grep -m 1 . && return
        sleep 0.05
    done
    fail "the receiver did not start to listen"
}

# Senders stop before the receiver that they report to.
stop_all() {
    while ((${#pids[@]})); do
        kill "${pids[-1]}" 2>/dev/null || true
        wait "${pids[-1]}" || true
        unset 'pids[-1]'
    done
}

# graph NAME COUNT ROWS: fills in a template, and prints the path of the result.
graph() {
    sed "s/@COUNT@/$2/; s/@ROWS@/$3/" "graphs/$1.toml.in" >"$dir/graph.toml"
    echo "$dir/graph.toml"
}

# measure SIDE COUNT ROWS CHECKSUM: runs a side once, checks what arrived, and notes its rate and cost.
measure() {
    local side=$1 count=$2 rows=$3 expected=$4 records misplaced checksum seconds more
    rm -rf "$dir" && mkdir "$dir"
    times >"$dir/before"
    "$side" "$count" "$rows"
    read -r -t "$patience" records misplaced checksum seconds <&"$result" ||
        fail "$side ended, or took over $patience s, without all its $count records"
    stop_all
    times >"$dir/after"
    more=$(cat <&"$result")
    exec {result}<&-
    [[ "$records $misplaced $checksum" == "$count 0 $expected" && -z $more ]] ||
        fail "$side should have $count records with checksum $expected, and has $records, $misplaced of them out of" \
            "place, with $checksum${more:+; then more came}"
    # The second line of `times` has the children's user and system time, each as 1m2.345s.
    awk -F '[ms ]+' -v name="$side/$rows" -v count="$count" -v seconds="$seconds" '
        FNR == 2 { cpu = 60 * ($1 + $3) + $2 + $4 - cpu }
        END { print name, count, count / seconds, 1e9 * cpu / count }' "$dir/before" "$dir/after" >>"$scratch/figures"
}

# rounds KIND "SIDE COUNT ROWS"...: measures the sides in turn, so that all meet the same noise. KIND is for `expect`.
rounds() {
    local round entry side count rows
    local -A checksums
    for ((round = 1; round <= ROUNDS; round++)); do
        for entry in "${@:2}"; do
            read -r side count rows <<<"$entry"
            checksums[$count]=${checksums[$count]-$(build/expect "$1" "$count")}
            measure "$side" "$count" "$rows" "${checksums[$count]}"
        done
    done
}

# report TITLE "SIDE/ROWS SIDE/ROWS [TARGET]"...: prints the figures, and the ratios of those pairs.
report() {
    printf '\n%s\n\n' "$1"
    printf '%s\n' "${@:2}" | awk -f report.awk "$scratch/figures" -
}
