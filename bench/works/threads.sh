#!/usr/bin/env bash
# What each of a ranger's threads takes, with the network and the stones on one and on two. The busiest sets the limit.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

# The window is one round of the store's turns to compress.
patrols=$(size 5000 10) warm=$(size 30 1) window=$(size 60 1)

# nanoseconds NAME: the CPU time of the ranger's threads of that name.
nanoseconds() {
    local thread total=0 time
    for thread in /proc/"$ranger"/task/*; do
        if [[ $(<"$thread/comm") == "$1" ]] && read -r time _ <"$thread/schedstat"; then ((total += time)); fi
    done 2>/dev/null
    echo "$total"
}

for threads in shared separate; do
    next_side
    start_ranger --threads $threads
    start_load "$patrols" --spread 1s
    deploy ../graphs/load.toml
    sleep "$warm"
    first=$(nanoseconds cairn) stones=$(nanoseconds stones) store=$(nanoseconds 'sink trial')
    watch_ranger "$window"
    first=$(($(nanoseconds cairn) - first)) stones=$(($(nanoseconds stones) - stones)) store=$(($(nanoseconds 'sink trial') - store))
    sleep 1
    finish_load "$patrols"
    records=$(stored_in_window) busiest=$((first > stones ? first : stones))
    note "Cairn, $threads" 'CPU µs a record' "$used / $records" 'First thread' "$first / 1e3 / $records" Store "$store / 1e3 / $records" \
        'Records/s that would fill the busiest' "1e9 * $records / $((busiest > store ? busiest : store))"
    [[ $threads == shared ]] || note "Cairn, $threads" Stones "$stones / 1e3 / $records"
done
table "One ranger storing 213 counters a second from each of $patrols simulated patrols"
ratio 'Cairn, separate' 'Cairn, shared' 'Records/s that would fill the busiest'
chart threads 'Records/s that would fill the busiest'
