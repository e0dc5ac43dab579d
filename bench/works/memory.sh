#!/usr/bin/env bash
# A patrol's memory over an hour's worth of rounds, which it makes a hundred times as fast.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

step=$(size 900 20)
# Asking the patrol itself would make it unmap code, and hide any growth there.
has_sampled() { [[ $(ask_store "SELECT count(*) >= $1 FROM load" 2>/dev/null) == 1 ]]; }

next_side
start_ranger
deploy "$(fill agent EVERY=10ms FLUSH=0s)"
start patrol "$BIN/cairn" patrol --name bench
await 10 'the patrol has joined' have_joined 1
for rounds in $(seq "$step" "$step" $((5 * step))); do
    await 60 "it has made $rounds rounds" has_sampled "$rounds"
    note "Cairn after $rounds rounds" 'RSS MiB' "$(mebibytes "$pid" VmRSS)" 'Of it anonymous' "$(mebibytes "$pid" RssAnon)"
done
stop "$pid"
check_delivery
table "A patrol's memory"
ratio "Cairn after $rounds rounds" "Cairn after $step rounds" 'RSS MiB' 'at most' 1.05
chart memory 'RSS MiB'
