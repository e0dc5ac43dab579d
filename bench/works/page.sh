#!/usr/bin/env bash
# The web page on a ranger with 10,000 simulated patrols: closed, with the heat map open in Chromium, and closed again,
# beside `cairn tap` on the same stream. PATROLS sets another number.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

patrols=${PATROLS:-$(size 10000 40)} lasts=$(size 60 3) settle=$(size 20 1)

packets() { awk '$1 == "lo:" { print $3 }' /proc/net/dev; }

# measure SIDE
measure() {
    local sent hosts
    sent=$(packets) hosts=$(build/cpu "$load")
    watch_ranger "$lasts"
    note "$1" 'Ranger, cores' "$used / 1e6 / ($to - $from)" \
        'Patrols, cores' "($(build/cpu "$load") - $hosts) / 1e6 / ($to - $from)" \
        'Packets a host and second' "($(packets) - $sent) / $patrols / ($to - $from)"
}

of() { tail -n 1 "$dir/$1.log" | jq ".$2"; }
is_ready() { grep -q '^ready' "$dir/heat.log"; }

next_side
awk 'BEGIN { print "time,host,watts"; for (s = 0; s < 86400; s++) print 1767225600 + s ",sim00001," 300 + 100 * sin(s / 5000) + 20 * rand() }' >"$dir/day.csv"
start_ranger --web 0 --allow-read "$dir"
start_load "$patrols" --spread 1s
deploy "$(fill page "day=$dir/day.csv")"
address=$(sed -n 's/.*web page for viewers: //p' "$dir/ranger.log")
sleep "$settle"
measure 'Page never opened'

start heat node page.js "$address" heat "$lasts"
browser=$pid
await 180 'the heat map is full' is_ready
measure 'Heat map open'
wait "$browser" || fail "the browser failed"
sleep "$settle"
measure 'Page closed again'

start day node page.js "$address" day
wait "$pid" || fail "the browser failed"

"$BIN/cairn" tap simulated --json --for "$((lasts + settle))s" >/dev/null 2>"$dir/tap.log" &
tap=$!
sleep "$settle"
measure 'cairn tap'
wait "$tap" || fail "cairn tap failed"
finish_load "$patrols"

table "The web page, with $patrols simulated patrols that each send 16 values a second"
figure 'New pictures a second' "$(of heat pictures)" 'at least' 0.95
figure 'Hosts with a value in the emptiest picture, %' "100 * $(of heat share)" 'at least' 99
figure 'Age that 99% of the values are within, s' "$(of heat age)" 'at most' 3
figure 'Milliseconds to paint a picture' "$(of heat millis)"
ratio 'Page closed again' 'Page never opened' 'Packets a host and second' 'at most' 1.02
figure 'Points for each pixel in a chart of 86,400 samples' "$(of day points) / $(of day pixels)" 'at most' 1
figure 'KiB that it transfers' "$(of day bytes) / 1024"
figure 'Milliseconds that it takes' "$(of day millis)"
