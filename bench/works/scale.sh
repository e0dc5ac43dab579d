#!/usr/bin/env bash
# One ranger under 100, 1,000 and 10,000 simulated patrols. The most also get a deploy and a crash of the ranger.
# PATROLS sets another number for the most.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

each='CPU µs a record' warm=$(size 30 1)

# steady PATROLS SECONDS
steady() {
    next_side
    start_ranger
    start_load "$1" --spread 1s
    deploy ../graphs/load.toml
    sleep "$warm"
    watch_ranger "$2"
    # The patrols whose clocks lag have the window's last round still to make.
    sleep 1
}

# settle PATROLS
settle() {
    local records
    finish_load "$1"
    records=$(stored_in_window)
    note "Cairn, $1 patrols" "$each" "$used / $records" Cores "$used / 1e6 / ($to - $from)" 'Peak RSS MiB' "$peak" \
        'Rounds sent, %' "100 * $records / $1 / ($to - $from)" 'Rounds pending' "$pending / $1"
}

all_run_it() { cairn status --json | jq -e '.graph as $graph | all(.hosts[]; .graph == $graph)' >/dev/null; }

# upset PATROLS: deploys a change and then kills the ranger, and sets `deploying`, `rejoining` and `catching_up`.
upset() {
    local began
    sed 's/^max_size = .*/max_size = "30GiB"/' ../graphs/load.toml >"$dir/changed.toml"
    began=$EPOCHREALTIME
    deploy "$dir/changed.toml"
    [[ -z $(jq -r .unreachable "$dir/deploy.log") ]] || await 120 'every patrol runs the new graph' all_run_it
    deploying=$(calc "$EPOCHREALTIME - $began")
    sleep "$(size 10 0)"

    kill -KILL "$ranger"
    stop "$ranger" 2>/dev/null || true
    began=$EPOCHREALTIME
    start_ranger
    await 300 'every patrol is back' have_joined "$1"
    rejoining=$(calc "$EPOCHREALTIME - $began")
    sleep "$warm"
    catching_up=$(mebibytes "$ranger" VmHWM)
}

few=$(size 100 10) more=$(size 1000 20) most=${PATROLS:-$(size 10000 40)}
for patrols in "$few" "$more"; do
    steady "$patrols" "$(size 60 2)"
    settle "$patrols"
done
steady "$most" "$(size 300 2)"
upset "$most"
settle "$most"

side="Cairn, $most patrols"
table 'One ranger storing 213 counters a second from each simulated patrol'
ratio "Cairn, $more patrols" "Cairn, $few patrols" "$each" 'at most' 1
ratio "$side" "Cairn, $more patrols" "$each" 'at most' 1
figure "Rounds sent by $most, %" "$(median "$side" 'Rounds sent, %')" 'at least' 99
figure "Cores with $most" "$(median "$side" Cores)" 'at most' 1
figure "Peak GiB with $most" "$(median "$side" 'Peak RSS MiB') / 1024" 'at most' 2
figure 'Seconds for a deploy to reach all' "$deploying" 'at most' 5
figure 'Seconds for all to rejoin after SIGKILL of the ranger' "$rejoining" 'at most' 60
figure 'Peak GiB until 30 s after that' "$catching_up / 1024" 'at most' 2
chart scale "$each"
