#!/usr/bin/env bash
# One host's hour out of many hosts' history. At full size this needs about 8 GB under $TMPDIR.
# shellcheck source-path=SCRIPTDIR/..
source lib/processes.sh

printf '\nOne series of one host, out of an hour of 200 values a second\n\n'
"$BIN/examples/history-bench" queries "$scratch" "$(size 1000 1)" "$ROUNDS"
