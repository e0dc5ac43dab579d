#!/usr/bin/env bash
# How long a job's hooks take beside /bin/true, and what it costs to reduce and report on simulated jobs of two sizes.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

calls=$(size 200 3) at_once=$(size 4 1) took='µs a call' jobs=$(size 10 2)

next_side
start_ranger
deploy ../graphs/jobs.toml
export CAIRN_SOCKET=$dir/socket
start patrol "$BIN/cairn" patrol --name bench
patrol=$pid
await 10 'the spy is at work' test -d "$CAIRN_SOCKET.notes"

# hooks LABEL FIRST: begins and ends jobs from that number on, a few at a time.
hooks() {
    local job bare=0 begin=0 end=0 turns=$((calls / at_once))
    for ((job = $2; job < $2 + calls; job += at_once)); do
        bare+="+$(build/repeat "$at_once" /bin/true 0)"
        begin+="+$(build/repeat "$at_once" "$BIN/cairn" job begin --nodes 1 --uid 0 --user root "$job")"
        end+="+$(build/repeat "$at_once" "$BIN/cairn" job end "$job")"
    done
    note /bin/true "$took" "($bare) / $turns"
    note "Cairn, begin$1" "$took" "($begin) / $turns"
    note "Cairn, end$1" "$took" "($end) / $turns"
}
has_stored() { [[ $(ask_store 'SELECT count(*) a, count(DISTINCT job) b FROM jobs' 2>/dev/null) == "$1 $1" ]]; }

for ((round = 0; round < ROUNDS; round++)); do hooks '' $((round * calls)); done
await 30 'every job is stored' has_stored $((ROUNDS * calls))
stop "$patrol"
for ((round = ROUNDS; round < 2 * ROUNDS; round++)); do hooks ', patrol down' $((round * calls)); done
start patrol "$BIN/cairn" patrol --name bench
await 60 'the notes have become jobs' has_stored $((2 * ROUNDS * calls))
table 'The hooks'
for side in begin end 'begin, patrol down' 'end, patrol down'; do ratio "Cairn, $side" /bin/true "$took" 'at most' 10; done
rm "$scratch/figures"
next_side
unset CAIRN_SOCKET CAIRN_RANGER

# simulate NODES: the final records of some jobs of that size. Node N has used N seconds.
simulate() {
    awk -v nodes="$1" -v jobs="$jobs" -v now="$(date -u +%FT%TZ)" 'BEGIN {
        for (job = 0; job < jobs; job++) for (n = 1; n <= nodes; n++)
            printf "{\"time\":\"%s\",\"host\":\"cn%d\",\"job\":\"j%d\",\"source\":\"hook\",\"uid\":500,\"user\":\"simulated\"," \
                "\"nodelist\":\"cn[1-%d]\",\"nodes_expected\":%d,\"started\":\"%s\",\"ended\":\"%s\",\"cpus\":128," \
                "\"elapsed_seconds\":3600.5,\"cpu_seconds\":%d.0,\"user_seconds\":%d.0,\"system_seconds\":0.0," \
                "\"max_rss_bytes\":%d,\"read_bytes\":%d,\"write_bytes\":%d,\"exit_codes\":[\"0:0\"],\"energy_joules\":%d.5," \
                "\"lower_bounds\":[\"peak_memory_bytes\"]}\n", now, n, job, nodes, nodes, now, now, n, n, 1e6 + n, 7 * n, 9 * n, n
    }'
}

# cpu_ms COMMAND...: its user and system time. Its output goes to $dir/output.
cpu_ms() {
    local TIMEFORMAT='1e3 * (%3U + %3S)'
    { time "$@" >"$dir/output"; } 2>&1
}

sizes=("$(size 1000 10)" "$(size 10000 100)") reduce='CPU ms to read and reduce a job' report='CPU ms for its report'
for nodes in "${sizes[@]}"; do
    simulate "$nodes" >"$dir/$nodes.jsonl"
    head -n "$nodes" "$dir/$nodes.jsonl" >"$dir/one.jsonl"
    printf '[spies.jobs]\nkind = "file"\npath = "%s"\n[stones.kept]\nkind = "store"\nfrom = "jobs"\n' "$dir/one.jsonl" |
        cairn run - --dir "$dir/$nodes" 2>"$dir/store.log"
done
for ((round = 0; round < ROUNDS; round++)); do
    for nodes in "${sizes[@]}"; do
        is_right="select(.complete and .nodes == $nodes and .cpu_seconds == $nodes * ($nodes + 1) / 2) | .job"
        reduced=$(CAIRN_LOG=error cpu_ms cairn run "$(fill reduce FILE="$dir/$nodes.jsonl")" --dir "$dir/state")
        [[ $(jq "$is_right" "$dir/output" | wc -l) == "$jobs" ]] || fail "the totals of $nodes nodes are wrong"
        reported=$(cpu_ms cairn job report j0 --json --dir "$dir/$nodes")
        [[ $(jq "$is_right" "$dir/output") == '"j0"' ]] || fail "the report on $nodes nodes is wrong"
        note "Cairn, $nodes nodes" "$reduce" "$reduced / $jobs" "$report" "$reported"
    done
done
table 'Simulated jobs'
ratio "Cairn, ${sizes[1]} nodes" "Cairn, ${sizes[0]} nodes" "$reduce" 'at most' 12
ratio "Cairn, ${sizes[1]} nodes" "Cairn, ${sizes[0]} nodes" "$report" 'at most' 12
