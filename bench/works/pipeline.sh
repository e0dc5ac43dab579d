#!/usr/bin/env bash
# A filter that passes every record, a transform that doubles its 16 floats, and a sink, in one process.
# shellcheck source-path=SCRIPTDIR/..
source lib/records.sh

Cairn() {
    start_sink "$BIN/examples/cairn-bench" run "$(fill pipeline COUNT="$1" ROWS="$2")" --dir "$dir/state"
}

EVPath() {
    start_sink build/peer pipeline "$@"
}

few=$(size 4096000 2048) many=$(size 81920000 40960)
race pipeline "Cairn $many 1024" "Cairn $few 1" "EVPath $few 1" "EVPath $many 1024"
table 'Filter, transform and sink'
ratio 'Cairn, 1024 a call' 'EVPath, 1 a call' "$rate" 'at least' 40
ratio 'Cairn, 1 a call' 'EVPath, 1 a call' "$rate" 'at least' 2
ratio 'Cairn, 1024 a call' 'EVPath, 1024 a call' "$rate"
chart pipeline "$rate"
