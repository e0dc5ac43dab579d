# Reads lines of side, measure and value. `show` says what to print: one median, a Markdown table, or an SVG chart.

# Leaves the values in order in `sorted`.
function median(side, measure,    n, i, j) {
    n = rounds[side, measure]
    for (i = 1; i <= n; i++) {
        for (j = i; j > 1 && sorted[j - 1] > values[side, measure, i]; j--) sorted[j] = sorted[j - 1]
        sorted[j] = values[side, measure, i]
    }
    return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
}

function short(value) { return sprintf(value >= 100 ? "%.0f" : "%.3g", value) }

function table(    s, m, n, cell) {
    printf "| Side |"
    for (m = 1; m <= measure_count; m++) printf " %s |", measures[m]
    printf "\n|---|"
    for (m = 1; m <= measure_count; m++) printf "--:|"
    for (s = 1; s <= side_count; s++) {
        printf "\n| %s |", sides[s]
        for (m = 1; m <= measure_count; m++) {
            n = rounds[sides[s], measures[m]]
            cell = n ? short(median(sides[s], measures[m])) : ""
            printf " %s |", cell (m == 1 && n > 1 ? " (" short(sorted[1]) " to " short(sorted[n]) ")" : "")
        }
    }
    print ""
}

function chart(    s, n, most, y, width, names, sizes) {
    for (s = 1; s <= side_count; s++) {
        if (!rounds[sides[s], measure]) continue
        names[++n] = sides[s]
        if ((sizes[n] = median(sides[s], measure)) > most) most = sizes[n]
    }
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='%d' font-family='sans-serif' font-size='13'>\n", 40 + 24 * n
    printf "<rect width='100%%' height='100%%' fill='white'/>\n<text x='250' y='20' font-weight='bold'>%s</text>\n", measure
    for (s = 1; s <= n; s++) {
        y = 8 + 24 * s
        width = most > 0 ? 400 * sizes[s] / most : 0
        printf "<text x='242' y='%d' text-anchor='end'>%s</text>", y + 13, names[s]
        printf "<rect x='250' y='%d' width='%.1f' height='18' fill='%s'/>", y, width, names[s] ~ /^Cairn/ ? "#0072b2" : "#999"
        printf "<text x='%.0f' y='%d'>%s</text>\n", 256 + width, y + 13, short(sizes[s])
    }
    print "</svg>"
}

{
    if (!seen["side", $1]++) sides[++side_count] = $1
    if (!seen["measure", $2]++) measures[++measure_count] = $2
    values[$1, $2, ++rounds[$1, $2]] = $3 + 0
}

END {
    if (show == "table") table()
    else if (show == "chart") chart()
    else if (rounds[side, measure]) printf "%.9g\n", median(side, measure)
    else exit 1
}
