#!/usr/bin/env bash
# What one sample costs for each spy that can run here, beside node_exporter's collector for the same source, and what
# spies cost while they are off.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

window=$(size 30 2) cost='CPU µs a sample'
declare -A collectors=([pressure]=pressure [numa]=meminfo_numa [fs]=filesystem)

# watch SIDE: a whole patrol's cost over the window.
watch() {
    local before
    at_phase "$(size 12 1)" 0.7
    before=("$(build/cpu "$patrol")" "$(wakeups "$patrol")")
    at_phase "$window" 0.7
    note "$1" 'CPU µs a second' "($(build/cpu "$patrol") - ${before[0]}) / $window" \
        'Wake-ups/s' "($(wakeups "$patrol") - ${before[1]}) / $window" \
        Threads "$(awk '$1 == "Threads:" { print $2 }' "/proc/$patrol/status")" 'RSS MiB' "$(mebibytes "$patrol" VmRSS)"
}

next_side
start_ranger
install -d -m 700 "$dir/plugins" "$dir/profiles"
install -m 700 ../examples/plugins/open-files "$dir/plugins"
for rank in {0..63}; do printf '1 templated_functions\n#\n"main" 1 0 5 5 0\n0 aggregates\n' >"$dir/profiles/profile.$rank.0.0"; done
start patrol "$BIN/cairn" patrol --name bench --allow-exec "$dir/plugins" --allow-read "$dir/profiles"
patrol=$pid
await 10 'the patrol has joined' have_joined 1
echo 'version = 1' >"$dir/empty.toml"
deploy "$dir/empty.toml"
watch 'Cairn, no spy'
deploy "$(fill spies DIR="$dir")"
watch 'Cairn, every spy off'
table 'A patrol that samples nothing'
rm "$scratch/figures"

# exporter NAME PORT FLAG...
exporter() {
    start "$1" prometheus-node-exporter --web.listen-address="127.0.0.1:$2" --collector.disable-defaults --web.disable-exporter-metrics "${@:3}"
    await 10 'node_exporter answers' ask "http://127.0.0.1:$2/metrics" -o /dev/null 2>/dev/null
}

exporter scraped 9100 --collector.{cpu,meminfo,vmstat,loadavg}
for spy in $(cairn spy list --json | jq -r '.spies[] | select(.host == "bench") | .spy'); do cairn spy enable "$spy" >/dev/null; done
at_phase 2 0.7
cairn spy list --json >"$dir/before.json"
for ((second = 0; second < window; second++)); do
    cairn emit app step="$second" residual=0.5
    at_phase 1 0.7
done
cairn spy list --json >"$dir/after.json"
stop "$patrol"
while read -r spy microseconds records; do
    note "Cairn, $spy" "$cost" "$microseconds" 'Records a sample' "$records"
done < <(jq -r --slurpfile before "$dir/before.json" '.spies[] | select(.host == "bench" and .state == "running") | . as $after
    | ($before[0].spies[] | select(.host == "bench" and .spy == $after.spy)) as $was | (.samples - $was.samples) as $n | select($n > 0)
    | "\(.spy) \((.cpu - ($was.cpu // 0)) * 1e6 / $n) \((.records - $was.records) / $n)"' "$dir/after.json")
for spy in load exec scrape app; do
    [[ $(median "Cairn, $spy" 'Records a sample') == [1-9]* ]] || fail "the spy $spy gave no record"
done

port=9100 watched=()
for spy in pressure numa fs; do
    exporter "$spy" $((++port)) "--collector.${collectors[$spy]}"
    watched+=("$spy $pid $(build/cpu "$pid")")
done
for ((second = 0; second < window; second++)); do
    at_phase 1 0
    for ((at = 9101; at <= port; at++)); do ask "http://127.0.0.1:$at/metrics" -o /dev/null; done
done
for entry in "${watched[@]}"; do
    read -r spy process before <<<"$entry"
    note "node_exporter, ${collectors[$spy]}" "$cost" "($(build/cpu "$process") - $before) / $window"
done
table 'Each spy at 1 Hz'
