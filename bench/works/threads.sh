#!/usr/bin/env bash
# What each of a ranger's threads takes, with the network and the stones on one and on two. The busiest sets the limit.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

# The window is one round of the store's turns to compress.
patrols=$(size 4000 10) warm=$(size 30 1) window=$(size 60 1) limit='Records/s that would fill a thread'

# nanoseconds NAME: the CPU time of the ranger's threads of that name.
nanoseconds() {
    local thread total=0 time
    for thread in /proc/"$ranger"/task/*; do
        if [[ $(<"$thread/comm") == "$1" ]] && read -r time _ <"$thread/schedstat"; then ((total += time)); fi
    done 2>/dev/null
    echo "$total"
}

# side THREADS WORK
side() {
    local threads=$1 name="Cairn, $1, $2"
    next_side
    start_ranger --threads "$threads"
    start_load "$patrols" --spread 1s
    cp ../graphs/load.toml "$dir/graph.toml"
    if [[ $2 == stones ]]; then
        sed -i 's/^from = "up"/from = ["up", "windows"]/' "$dir/graph.toml"
        cat graphs/stones.toml >>"$dir/graph.toml"
    fi
    deploy "$dir/graph.toml"
    sleep "$warm"
    first=$(nanoseconds cairn) stones=$(nanoseconds stones) store=$(nanoseconds 'sink trial')
    watch_ranger "$window"
    first=$(($(nanoseconds cairn) - first)) stones=$(($(nanoseconds stones) - stones)) store=$(($(nanoseconds 'sink trial') - store))
    sleep 1
    finish_load "$patrols"
    records=$(stored_in_window) busiest=$((first > stones ? first : stones))
    note "$name" 'CPU µs a record' "$used / $records" "$limit" "1e9 * $records / $((busiest > store ? busiest : store))" \
        'First thread, µs' "$first / 1e3 / $records" 'Store, µs' "$store / 1e3 / $records"
    [[ $threads == shared ]] || note "$name" 'Stones, µs' "$stones / 1e3 / $records"
}

for work in store stones; do
    side shared $work
    side separate $work
done
table "One ranger taking 213 counters a second from each of $patrols simulated patrols"
for work in store stones; do ratio "Cairn, separate, $work" "Cairn, shared, $work" "$limit"; done
chart threads "$limit"
