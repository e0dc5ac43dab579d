# shellcheck shell=bash
# Starts, watches and stops the processes of a work. bench/run starts each work in bench/, with ROUNDS, TINY and BIN set.
set -euo pipefail
: "${BIN:?run this through bench/run}" "${ROUNDS:?}" "${TINY:?}"

scratch=$(mktemp -d)
# The files of the side that is running.
dir=$scratch/side
pids=()
trap 'stop_all; rm -rf "$scratch"' EXIT

fail() {
    echo "bench/run: $*" >&2
    tail -n 10 "$dir"/*.log | cut -c 1-300 >&2
    exit 1
}

# size FULL TINY: prints the one that applies.
size() { if ((TINY)); then echo "$2"; else echo "$1"; fi; }

# Ends the side that is running, and clears its files away.
next_side() {
    stop_all
    rm -rf "$dir" && mkdir "$dir"
}

# start NAME COMMAND...: starts a process whose output goes to NAME.log, and sets `pid`.
start() {
    "${@:2}" >"$dir/$1.log" 2>&1 &
    pid=$!
    pids+=("$pid")
}

# stop PID: asks a process to end, and gives its status.
stop() {
    local at
    for at in "${!pids[@]}"; do [[ ${pids[at]} != "$1" ]] || unset 'pids[at]'; done
    pids=("${pids[@]}")
    kill "$1" 2>/dev/null || true
    wait "$1"
}

# Senders stop before the receiver that they report to.
stop_all() {
    while ((${#pids[@]})); do stop "${pids[-1]}" || true; done
}

# await SECONDS WHAT COMMAND...: waits until the command succeeds.
await() {
    local until=$((SECONDS + $1))
    until "${@:3}"; do
        ((SECONDS < until)) || fail "waited $1 s in vain until $2"
        sleep "0.$(($1 > 60 ? 5 : 1))"
    done
}

# address_in NAME: prints the address that a process says that it listens on.
address_in() {
    await 10 "$1 listens" grep -qs 'listening on' "$dir/$1.log"
    sed -nE '/.*listening on ([^ ]+).*/{s//\1/p;q}' "$dir/$1.log"
}

# wakeups PID: how often the threads that it has now have been given a CPU.
wakeups() { cat /proc/"$1"/task/*/schedstat | awk '{ runs += $3 } END { print runs }'; }

# mebibytes PID FIELD: a size in its status, such as VmRSS.
mebibytes() { awk -v field="$2:" '$1 == field { print $2 / 1024 }' "/proc/$1/status"; }

# at_phase N FRACTION: sleeps until this fraction of the Nth second from the present one.
at_phase() { sleep "$(awk -v now="$EPOCHREALTIME" -v n="$1" -v at="$2" 'BEGIN { print int(now) + n + at - now }')"; }

ask() { curl --silent --show-error --fail --noproxy '*' "$@"; }
