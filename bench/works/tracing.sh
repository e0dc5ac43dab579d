#!/usr/bin/env bash
# What tracing adds to a write of one byte, beside strace, and the memory of reports on traces of two sizes.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

took='ns a call' stored='bytes an event' resident='peak MiB'
export CAIRN_SOCKET=$dir/socket

# traced LEVEL FILE WRITES: prints the time of a write, and leaves the report in $dir/report.
traced() {
    rm -rf "$dir/out"
    cairn trace run --out "$dir/out" --level "$1" --include "$2" build/writes "$2" "$3"
    cairn trace report "$dir/out" --json >"$dir/report"
    [[ $(jq '.files[0].writes' "$dir/report") == "$3" ]] || fail "the trace does not have $3 writes"
}

# calls TITLE FILE WRITES
calls() {
    local few=$(($3 / 100)) nanos
    for ((round = 0; round < ROUNDS; round++)); do
        note Untraced "$took" "$(build/writes "$2" "$3")"
        nanos=$(traced counters "$2" "$3")
        note 'Cairn, counters' "$took" "$nanos"
        nanos=$(traced events "$2" "$3")
        [[ $(jq .events "$dir/report") == $(($3 + 1)) ]] || fail 'events are missing'
        note 'Cairn, events' "$took" "$nanos" "$stored" "$(cat "$dir"/out/*.trace | wc -c) / $3"
        nanos=$(strace -ttt -T -e trace=write -o "$dir/strace" build/writes "$2" "$few")
        (($(grep -c '"x"' "$dir/strace") == few)) || fail 'strace has missed writes'
        note strace "$took" "$nanos" "$stored" "$(wc -c <"$dir/strace") / $few"
    done
    table "$1"
}

next_side
calls 'Writes of one byte to /dev/null' /dev/null "$(size 5000000 2000)"
ratio 'Cairn, counters' Untraced "$took" 'at most' 1.5
ratio 'Cairn, events' Untraced "$took" 'at most' 2
ratio strace Untraced "$took"
figure "$stored" "$(median 'Cairn, events' "$stored")" 'at most' 16
rm "$scratch/figures"

calls 'Writes of one byte to a file' "$dir/file" "$(size 1000000 2000)"
for side in 'Cairn, counters' 'Cairn, events' strace; do ratio "$side" Untraced "$took"; done
rm "$scratch/figures"

# Each rank makes half of the calls. A report follows the events of ranks from one barrier to the next.
sizes=("$(size 1000000 1000)" "$(size 10000000 10000)")
declare -A ways=([report]="report --json" [OTF]="export --force --otf $dir/t.otf" [Chrome]='export --chrome /dev/null'
    [timeline]="export --force --timeline $dir/t.png")
for events in "${sizes[@]}"; do
    rm -rf "$dir/out"
    cairn trace run --out "$dir/out" -- mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 build/writes-mpi /dev/null \
        $((events / 2)) >"$dir/mpi.log" 2>&1 </dev/null || fail 'the MPI program has failed'
    (($(cairn trace report "$dir/out" --json | jq .events) > events)) || fail 'events are missing'
    for way in report OTF Chrome timeline; do
        read -ra words <<<"${ways[$way]}"
        cairn job run --report "$dir/use" -- "$BIN/cairn" trace "${words[@]}" "$dir/out" >/dev/null
        note "$way, $events events" "$resident" "$(jq .max_rss_bytes "$dir/use") / 2^20" 'CPU s' "$(jq .cpu_seconds "$dir/use")"
    done
done
table 'Reading the trace of two ranks'
for way in report OTF Chrome timeline; do
    ratio "$way, ${sizes[1]} events" "$way, ${sizes[0]} events" "$resident" 'at most' 1.1
done
