#!/usr/bin/env bash
# The disk that a real trace of /proc takes, in a store and in VictoriaMetrics. Recording it takes half an hour, unless
# TRACE names the --dir of an earlier `cairn run graphs/trace.toml`.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

mkdir "$dir"
if [[ -z ${TRACE-} ]]; then
    TRACE=$scratch/trace
    cairn run graphs/trace.toml --for "$(size 1800 3)s" --dir "$TRACE" 2>"$dir/run.log" || fail "cairn run failed"
fi
"$BIN/examples/history-bench" lines "$TRACE/run/history" >"$dir/lines"
values=$(wc -l <"$dir/lines")

server=http://127.0.0.1:8428
start victoria victoria-metrics -httpListenAddr 127.0.0.1:8428 -storageDataPath "$dir/victoria" -retentionPeriod 100y
ask --retry 30 --retry-connrefused --retry-delay 1 "$server/health" >/dev/null 2>"$dir/curl.log"
ask --data-binary "@$dir/lines" "$server/api/v1/import/prometheus"

# It must hold every value, and have merged them into one part, which is its smallest form.
gauge() { ask "$server/metrics" | awk -v name="$1" 'index($1, name) == 1 { sum += $2 } END { print sum + 0 }'; }
for ((tries = 0; ; tries++)); do
    ask "$server/internal/force_flush" && ask "$server/internal/force_merge" >/dev/null
    sleep 2
    [[ $(gauge 'vm_rows{type="storage') == "$values" && $(gauge 'vm_parts{type="storage') == 1 ]] && break
    ((tries < 30)) || fail "VictoriaMetrics has $(gauge 'vm_rows{type="storage') of $values values"
done
stop_all

bytes() { find "$@" -type f -printf '%s\n' | awk '{ sum += $1 } END { print sum }'; }
data=$(bytes "$dir/victoria/data") each='Bytes a value'
note 'Cairn, the whole file' "$each" "$(bytes "$TRACE/run/history/trace.db") / $values"
note 'VictoriaMetrics, data and index' "$each" "($data + $(bytes "$dir/victoria/indexdb")) / $values"
note 'VictoriaMetrics, data alone' "$each" "$data / $values"
table "Disk for $values values in $(cut -d ' ' -f 1 "$dir/lines" | sort -u | wc -l) series of /proc"
ratio 'Cairn, the whole file' 'VictoriaMetrics, data and index' "$each" 'at most' 1
chart size "$each"
