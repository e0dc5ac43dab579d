#!/usr/bin/env bash
# One relay that derives the stall-to-flit ratios of a machine of Trinity's size, beside one that only passes as many values
# on, and beside the bare arithmetic in C. Then a 5D torus of 4,096 nodes in Chromium. All counters are simulated.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

routers=$(size 2592 10) lasts=$(size 30 3) cores='Cores'
tile='AR_RTR_{r}_{c}_INQ_PRF'
names=$(awk 'BEGIN { for (at = 0; at < 800; at++) { tile = int(at / 20); k = at % 20
    name = k == 0 ? "ROWBUS_STALL_CNT" : k <= 8 ? "INCOMING_FLIT_VC" k - 1 : "OTHER" k
    printf "%sv%d = \"AR_RTR_%d_%d_INQ_PRF_%s\"", at ? ", " : "", at, tile / 8, tile % 8, name } }')

# relay SIDE STONES
relay() {
    local relay
    next_side
    start_ranger --no-web
    start relay "$BIN/cairn" patrol --name agg --listen 127.0.0.1:7701
    relay=$pid
    start_load "$routers" --spread 1s
    deploy "$(fill fabric NAMES="$names" STONES="$2")"
    sleep "$(size 20 3)"
    ranger=$relay watch_ranger "$lasts"
    stop "$load" || fail "cairn load failed"
    read -r records mean < <(ask_store "SELECT count(ratio_4_7), avg(ratio_4_7) FROM tiles WHERE time >= $from AND time < $to")
    note "$1" "$cores" "$used / 1e6 / ($to - $from)" 'Routers a second' "$records / ($to - $from)" 'Peak MiB' "$peak"
}

picked=$(awk 'BEGIN { for (tile = 0; tile < 40; tile++) { at = int(tile / 8) "_" tile % 8
    printf "%sAR_RTR_%s_INQ_PRF_INCOMING_FLIT_VC0 = \"flits_%s\", ", tile ? ", " : "", at, at
    printf "AR_RTR_%s_INQ_PRF_ROWBUS_STALL_CNT = \"ratio_%s\"", at, at } }')
relay 'Relay, passing 80 values on' "tiles = { kind = 'transform', from = 'raw', keep = ['seq'], rename = { $picked } }"
formulas="'flits_{r}_{c}' = 'sum(${tile}_INCOMING_FLIT_VC{v})', 'ratio_{r}_{c}' = '${tile}_ROWBUS_STALL_CNT / flits_{r}_{c}'"
relay 'Relay, deriving' "changes = { kind = 'rate', from = 'raw' }\\n\
tiles = { kind = 'derive', from = 'changes', keep = ['seq', 'flits_{r}_{c}', 'ratio_{r}_{c}'], set = { $formulas } }"
# All counters grow alike, so there is about one stall for eight flits.
(($(calc "($mean > 0.09 && $mean < 0.17)"))) || fail "the mean ratio is $mean"
read -r micros _ < <(build/ratios "$routers")
note 'The arithmetic alone, in C' "$cores" "$micros / 1e6"

next_side
cairn fabric simulate --torus "$(size 8x4x4x16x2 4x4x4x4x2)" --mapping ABCDET --out "$dir/run" >"$dir/simulate.log"
start view "$BIN/cairn" fabric view "$dir/run" --web 0
await 60 'the view is served' grep -q token "$dir/view.log"
torus=$(node page.js "$(head -n 1 "$dir/view.log")" torus) || fail "the browser failed"

table "Stall-to-flit ratios of $routers simulated routers, each with 800 counters a second"
figure 'Cores of the whole relay' "$(median 'Relay, deriving' "$cores")"
figure 'Cores that deriving adds' "$(median 'Relay, deriving' "$cores") - $(median 'Relay, passing 80 values on' "$cores")" 'at most' 0.2
figure 'Torus: milliseconds from a choice to all its pictures' "$(jq .choice <<<"$torus")" 'at most' 1000
figure 'Torus: milliseconds for a frame while the 4D slices turn' "$(jq .frame <<<"$torus")" 'at most' 100
