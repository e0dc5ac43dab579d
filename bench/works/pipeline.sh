#!/usr/bin/env bash
# A filter that passes every record, a transform that doubles its 16 floats, and a sink, in one process.
# shellcheck source-path=SCRIPTDIR/..
source lib.sh

Cairn() {
    start_sink "$CAIRN" run "$(graph pipeline "$@")" --dir "$dir/state"
}

EVPath() {
    start_sink build/peer pipeline "$@"
}

few=$((2048 * SCALE)) many=$((40960 * SCALE))
rounds pipeline "Cairn $many 1024" "Cairn $few 1" "EVPath $few 1" "EVPath $many 1024"
report "Filter, transform and sink" "Cairn/1024 EVPath/1 20" "Cairn/1 EVPath/1" "Cairn/1024 EVPath/1024"
