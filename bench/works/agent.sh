#!/usr/bin/env bash
# What it costs a node to read six files of /proc and deliver them, once a second.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

warm=$(size 3 1) window=$(size 20 2)
cpu='CPU µs a round' wakeups='Wake-ups/s' rss='RSS MiB' traffic='Bytes a value'

wire_bytes() { awk '$1 == "lo:" { print $2 }' /proc/net/dev; }

# watch SIDE PID: measures an agent over the window, and sets `bytes` to a round's traffic in both directions.
watch() {
    local before after sent
    at_phase "$warm" 0.7
    before=("$(build/cpu "$2")" "$(wakeups "$2")")
    sent=$(wire_bytes)
    at_phase "$window" 0.7
    after=("$(build/cpu "$2")" "$(wakeups "$2")")
    bytes=$(calc "($(wire_bytes) - $sent) / $window")
    note "$1" "$cpu" "$((after[0] - before[0])) / $window" "$wakeups" "$((after[1] - before[1])) / $window" \
        "$rss" "$(mebibytes "$2" VmRSS)" 'Of it anonymous' "$(mebibytes "$2" RssAnon)" 'Peak RSS MiB' "$(mebibytes "$2" VmHWM)"
}

# delivered SIDE VALUES ROUNDS
delivered() {
    (($3 >= window && $2 > $3)) || fail "$1 delivered $2 values in $3 rounds, and the window alone has $window"
    note "$1" 'Values a round' "$2 / $3" "$traffic" "$bytes / ($2 / $3)"
}

floor() {
    start receiver build/floor receive
    local receiver=$pid
    start floor build/floor send "$(address_in receiver)"
    watch Floor "$pid"
    stop "$pid" || true
    wait "$receiver"
    (($(tail -n 1 "$dir/receiver.log") >= window)) || fail "the floor left out a round"
}

# patrol SIDE FLUSH
patrol() {
    start_ranger
    deploy "$(fill agent EVERY=1s FLUSH="$2")"
    start patrol "$BIN/cairn" patrol --name bench
    # The first flush carries the schemas, and a thread that it starts with ends after 10 s.
    sleep "$(size 9 0)"
    watch "$1" "$pid"
    stop "$pid"
    check_delivery
    delivered "$1" "$("$BIN/examples/history-bench" lines "$CAIRN_DIR/ranger/history" | wc -l)" "$(ask_store 'SELECT count(*) FROM load')"
}

collectd() {
    local root=$PWD/build/debian/usr role files
    for role in server agent; do
        sed "s|@ROOT@|$root|; s|@DIR@|$dir|" agents/collectd.conf "agents/collectd-$role.conf" >"$dir/$role.conf"
        start "$role" "$root/sbin/collectd" -f -C "$dir/$role.conf"
    done
    watch collectd "$pid"
    stop_all
    # A file has a heading, and then a line with the time and some values for each round.
    mapfile -t files < <(find "$dir/csv" -type f)
    delivered collectd "$(awk -F , 'FNR > 1 { values += NF - 1 } END { print values }' "${files[@]}")" \
        "$(cat "$dir"/csv/*/load/* | grep -vc epoch)"
}

node_exporter() {
    local url=http://127.0.0.1:9100/metrics exporter rounds=$((warm + window + 1))
    start exporter prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults \
        --collector.{cpu,meminfo,netdev,vmstat,diskstats,loadavg} --collector.vmstat.fields='.*' --web.disable-exporter-metrics
    exporter=$pid
    await 10 'node_exporter answers' ask "$url" -o /dev/null 2>/dev/null
    at_phase 1 0
    start scrapes curl --silent --show-error --fail --noproxy '*' --rate 1/s "$url?[1-$rounds]"
    watch node_exporter "$exporter"
    wait "$pid" || fail "a scrape failed"
    delivered node_exporter "$(grep -vc '^#' "$dir/scrapes.log")" "$(grep -c '^node_load1 ' "$dir/scrapes.log")"
}

# shellcheck disable=SC2153
for ((round = 1; round <= ROUNDS && round <= 3; round++)); do
    next_side && floor
    next_side && patrol Cairn 0s
    next_side && patrol 'Cairn, flush 10 s' 10s
    next_side && collectd
    next_side && node_exporter
done
table 'A node agent at 1 Hz'
ratio Cairn Floor "$cpu" 'at most' 1.75
ratio Cairn collectd "$cpu" 'at most' 0.5
ratio Cairn node_exporter "$cpu" 'at most' 0.125
ratio 'Cairn, flush 10 s' Floor "$cpu" 'at most' 1.2
figure "$wakeups: Cairn, flush 10 s" "$(median 'Cairn, flush 10 s' "$wakeups")" 'at most' 1.5
figure "$rss: Cairn" "$(median Cairn "$rss")" 'at most' 7
figure "$traffic: Cairn" "$(median Cairn "$traffic")" 'at most' 2
chart agent "$cpu"
