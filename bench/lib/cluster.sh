# shellcheck shell=bash source-path=SCRIPTDIR/..
# A ranger for the side that is running.
source lib/processes.sh

cairn() { "$BIN/cairn" "$@"; }

# start_ranger [FLAG]...: starts it on the side's state, sets `ranger` to its process, and points clients at it.
# shellcheck disable=SC2120,SC2034
start_ranger() {
    export CAIRN_DIR=$dir/state CAIRN_RANGER=127.0.0.1:7700
    [[ -d $CAIRN_DIR ]] || cairn init >"$dir/init.log" 2>&1 || fail "cairn init failed"
    rm -f "$dir/ranger.log"
    start ranger "$BIN/cairn" ranger --listen "$CAIRN_RANGER" "$@"
    ranger=$pid
    address_in ranger >/dev/null
}

# have_joined N: whether so many patrols have joined since the ranger started.
have_joined() { awk -v wanted="$1" '/ has joined from / && !seen[$3]++ { hosts++ } END { exit hosts < wanted }' "$dir/ranger.log"; }

# fill NAME KEY=VALUE...: fills in a template from graphs/, and prints the path of the result.
fill() {
    local pair script=''
    for pair in "${@:2}"; do script+="s|@${pair%%=*}@|${pair#*=}|;"; done
    sed "$script" "graphs/$1.toml.in" >"$dir/graph.toml"
    echo "$dir/graph.toml"
}

deploy() { cairn deploy "$1" --json >"$dir/deploy.log" 2>&1 || fail "cairn deploy failed"; }

# ask_store SQL: prints the first row, with spaces between its values.
ask_store() { cairn query --json --timeout 10m "$1" | jq -r 'map(tostring) | join(" ")'; }

# Once the patrols have stopped: the sinks must have written just what they produced.
check_delivery() {
    cairn status --json >"$dir/status.log"
    jq -e '([.routes[].produced] | add) as $sent | $sent > 0 and $sent == ([.sinks[].written] | add)
        and all(.routes[]; .delivered == .produced)' "$dir/status.log" >/dev/null || fail "not every record arrived"
}

# start_load PATROLS [FLAG]...: starts simulated patrols, sets `load` to their process, and waits until they have joined.
start_load() {
    start load "$BIN/cairn" load --patrols "$@" --json
    load=$pid
    await 120 "$1 patrols have joined" have_joined "$1"
}

# finish_load PATROLS: stops them. The store must hold each one's records once, with none left out.
finish_load() {
    local produced stored
    stop "$load" || fail "cairn load failed"
    produced=$(tail -n 1 "$dir/load.log" | jq .produced)
    stored=$(ask_store 'SELECT count(*), sum(n), sum(n = last + 1 AND 2 * total = n * last) FROM
        (SELECT count(*) n, max(seq) last, sum(seq) total FROM simulated GROUP BY host)')
    [[ $stored == "$1 $produced $1" ]] || fail "$1 patrols made $produced records; hosts, records and whole hosts stored: $stored"
}

# watch_ranger SECONDS: sets `from` and `to` to the ends of a window, `used` to the ranger's CPU microseconds in it, `peak`
# to its most MiB, and `pending` to the records that the simulated patrols last said were unacknowledged.
# shellcheck disable=SC2034
watch_ranger() {
    from=$EPOCHREALTIME used=$(build/cpu "$ranger")
    sleep "$1"
    to=$EPOCHREALTIME used=$(($(build/cpu "$ranger") - used))
    peak=$(mebibytes "$ranger" VmHWM) pending=$(jq -s '.[-1].pending // 0' "$dir/load.log")
}

# The records of that window. A patrol that falls behind leaves rounds out, so they are counted and not assumed.
stored_in_window() { ask_store "SELECT count(*) FROM simulated WHERE time >= $from AND time < $to"; }
