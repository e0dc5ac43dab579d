//! `cairn import ldms`, against a second implementation of the function store that works line by line on generated counters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{Cluster, records};
use crate::refused;

/// A scalar has one item. `None` is invalid.
type Items = Vec<Option<f64>>;

const HOSTS: [&str; 2] = ["nid00001", "nid00002"];
/// The seconds of the samples, with one that is late.
const TIMES: [u32; 7] = [0, 1, 2, 4, 5, 6, 7];

struct Line<'a> {
    name: &'a str,
    function: &'a str,
    inputs: Vec<&'a str>,
    scale: f64,
    is_written: bool,
}

fn schemas(text: &str) -> BTreeMap<&str, Vec<Line<'_>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for words in text.lines().filter(|it| !it.starts_with('#')).map(|it| Vec::from_iter(it.split_whitespace())) {
        if let [schema, name, function, _, inputs, scale, written] = words[..] {
            let (inputs, scale) = (inputs.split(',').collect(), scale.parse().unwrap());
            all.entry(schema).or_default().push(Line { name, function, inputs, scale, is_written: written == "1" });
        }
    }
    all
}

impl Line<'_> {
    fn compute(&self, inputs: &[&Items], before: Option<&Items>, seconds: f64) -> Items {
        let whole = |values: Vec<f64>| match &self.function[..3] {
            "SUM" => values.iter().sum(),
            "AVG" => values.iter().sum::<f64>() / values.len() as f64,
            "MIN" => values.into_iter().fold(f64::MAX, f64::min),
            _ => values.into_iter().fold(f64::MIN, f64::max),
        };
        if ["SUM", "AVG", "MIN", "MAX"].contains(&self.function) {
            return vec![inputs[0].iter().copied().collect::<Option<_>>().map(|all| whole(all) * self.scale)];
        }
        let item = |at: usize| {
            let values: Vec<f64> = inputs.iter().map(|it| it[at % it.len()]).collect::<Option<_>>()?;
            let (a, b) = (values[0], values[values.len() - 1]);
            let change = || Some(a - before?[at]?).filter(|&it| it >= 0.0);
            let plain = match self.function.split('_').next().unwrap() {
                "THRESH" => return Some(f64::from((a >= self.scale) == (self.function == "THRESH_GE"))),
                "RAW" | "RAWTERM" => a,
                "DELTA" => change()?,
                "RATE" => change()? / seconds,
                "SUB" => Some(a - b).filter(|&it| it >= 0.0)?,
                "MUL" => a * b,
                "DIV" => Some(a / b).filter(|_| b != 0.0)?,
                _ => whole(values),
            };
            Some(plain * self.scale)
        };
        (0..inputs.iter().map(|it| it.len()).max().unwrap()).map(item).collect()
    }
}

/// Writes one schema's CSV, and gives the results for each host and time. A metric whose name starts with `vec` is a vector.
fn generate(lines: &[Line<'_>], csv: &mut String) -> BTreeMap<(&'static str, u32), BTreeMap<String, Items>> {
    let is_metric = |name: &&str| lines.iter().all(|it| it.name != *name || it.inputs == [*name]);
    let metrics = BTreeSet::from_iter(lines.iter().flat_map(|it| it.inputs.clone()).filter(is_metric));
    let columns =
        |name: &&str| if name.starts_with("vec") { format!(",{name}0,{name}1,{name}2") } else { format!(",{name}") };
    *csv =
        format!("#Time,Time_usec,ProducerName,component_id,job_id{}\n", String::from_iter(metrics.iter().map(columns)));
    let (mut random, mut results) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    for host in HOSTS {
        let mut before = BTreeMap::<String, Items>::new();
        for (step, second) in TIMES.into_iter().enumerate() {
            let mut now = BTreeMap::new();
            *csv += &format!("{}.000000,0,{host},1,0", 1_767_225_600 + second);
            for &name in &metrics {
                // Nothing moves in the third step, and in the fifth some counters of one host are cleared.
                let mut next = |at: usize| match before.get(name).map(|it| it[at].unwrap()) {
                    None => random.u64(1 << 39..1 << 40) as f64,
                    Some(last) if step == 3 => last,
                    Some(_) if step == 5 && host == HOSTS[1] && random.u8(..3) == 0 => 5.0,
                    Some(last) => last + f64::from(random.u32(..1_000_000)),
                };
                let items: Items = (0..if name.starts_with("vec") { 3 } else { 1 }).map(|at| Some(next(at))).collect();
                csv.extend(items.iter().map(|it| format!(",{}", it.unwrap())));
                now.insert(name.to_owned(), items);
            }
            *csv += "\n";
            for line in lines {
                let inputs = Vec::from_iter(line.inputs.iter().map(|&name| &now[name]));
                let seconds = f64::from(second - TIMES[step.saturating_sub(1)]);
                let result = line.compute(&inputs, before.get(line.inputs[0]), seconds);
                now.insert(line.name.into(), result);
            }
            results.insert((host, second), now.clone());
            before = now;
        }
    }
    results
}

/// Gives the number of definitions, and of the results that were valid and invalid.
fn compare(text: &str) -> (u64, usize, usize) {
    let (place, schemas, mut csv) = (Cluster::empty(), schemas(text), String::new());
    let imported = place.json(&["import", "ldms", place.write("functions.conf", text), "--arrays", "vec_b"]);
    let mut expected = BTreeMap::new();
    for (schema, lines) in &schemas {
        expected.insert(schema, generate(lines, &mut csv));
        place.write(schema, &csv);
    }
    place.ok(&["run", place.write("graph.toml", imported["graph"].as_str().unwrap())]);
    let (mut valid, mut invalid) = (0, 0);
    for (schema, lines) in &schemas {
        let rows = records(&std::fs::read_to_string(place.dir().join(format!("derived/{schema}.jsonl"))).unwrap());
        let skipped = if *schema == "nested" { 2 } else { 1 };
        assert_eq!(rows.len(), HOSTS.len() * (TIMES.len() - skipped), "{schema}");
        for (row, line) in rows.iter().flat_map(|row| lines.iter().map(move |line| (row, line))) {
            assert_eq!(row.get(line.name).is_some(), line.is_written, "{}", line.name);
            let Some(found) = row.get(line.name) else { continue };
            let found = found.as_array().map_or(vec![found.as_f64()], |it| it.iter().map(Value::as_f64).collect());
            let key = (row["host"].as_str().unwrap(), crate::harness::seconds(row) as u32 - 1_767_225_600);
            let wanted = &expected[schema].iter().find(|it| *it.0 == key).unwrap().1[line.name];
            let is_close =
                |(a, b): (&Option<f64>, &Option<f64>)| a.zip(*b).map_or(a == b, |(a, b)| (a - b).abs() <= 1e-12 * b);
            let agree = found.len() == wanted.len() && found.iter().zip(wanted).all(is_close);
            assert!(
                agree || found == [None] && wanted.iter().all(Option::is_none),
                "{} at {key:?}: {found:?}, and not {wanted:?}",
                line.name
            );
            *(if wanted.contains(&None) { &mut invalid } else { &mut valid }) += 1;
        }
    }
    (imported["definitions"].as_u64().unwrap(), valid, invalid)
}

#[test]
fn all_the_definitions_for_aries_agree() {
    let Some(path) = crate::captured("ldms-aries-config/function_store_mmr.conf") else { return };
    let (definitions, valid, invalid) = compare(&std::fs::read_to_string(path).unwrap());
    assert_eq!((definitions, valid + invalid), (403, 197 * 12));
    assert!(valid > 1800 && invalid > 200, "{valid} {invalid}");
}

#[test]
fn every_function_agrees_on_scalars_and_on_vectors() {
    let mut text = String::from("nested d DELTA 1 a 1 0\nnested dd DELTA 1 d 1 1\nnested rd RATE 1 d 2 1\n");
    text += "all id RAWTERM 1 a 1 1\nall da DELTA 1 a 1 1\nall db DELTA 1 b 1 0\nall dv DELTA 1 vec_a 1 1\nall dw DELTA 1 vec_b 1 0\n";
    for (functions, forms) in [
        ("RAW RATE", &["a", "vec_a"][..]),
        ("THRESH_GE THRESH_LT", &["da", "dv"]),
        ("SUM_N MIN_N MAX_N AVG_N", &["da,db,c", "dv,dw", "da"]),
        ("SUB_AB MUL_AB DIV_AB", &["da,db", "a,b", "dv,dw"]),
        ("SUM MIN MAX AVG", &["dv", "vec_a"]),
        ("SUM_VS SUB_VS MUL_VS DIV_VS", &["dv,da", "vec_a,b"]),
        ("SUB_SV DIV_SV", &["da,dv", "b,vec_a"]),
    ] {
        for (function, (at, inputs)) in
            functions.split(' ').flat_map(|it| forms.iter().enumerate().map(move |form| (it, form)))
        {
            let scale = if function.starts_with("THRESH") { "500000" } else { ["0.001", "1", "2.5"][at] };
            text += &format!("all {function}_{at} {function} {} {inputs} {scale} 1\n", inputs.split(',').count());
        }
    }
    let (definitions, valid, invalid) = compare(&text);
    assert!(definitions == 57 && valid > 400 && invalid > 40, "{definitions} {valid} {invalid}");
}

#[test]
fn a_bad_definition_gets_its_line_and_the_cause() {
    let place = Cluster::empty();
    for (line, why) in [
        ("s x DELTA 1 a 1", "expected 7 fields"),
        ("s x DETLA 1 a 1 1", "DETLA"),
        ("s x SUM_N 3 a,b 1 1", "it says that there are 3 inputs, and lists 2"),
        ("s x DIV_AB 1 a 1 1", "DIV_AB takes 2 inputs"),
        ("s x RAW 1 a big 1", "the scale `big` is no number"),
        ("s first RAW 1 a 1 1", "`first` is defined already"),
    ] {
        place.write("bad.conf", &format!("# ours\ns first RAW 1 a 1 1\n{line}\n"));
        refused(&place, &["import", "ldms", "bad.conf"], "bad.conf, line 3: ");
        refused(&place, &["import", "ldms", "bad.conf"], why);
    }
}

#[test]
fn the_files_of_both_stores_are_read_with_their_hosts_vectors_and_flags() {
    let place = Cluster::empty();
    place.write("s.HEADER", "#Time,Time_usec,ProducerName,v.0,v.1,v.Flag,ratio,ratio.Flag\n");
    place.write("s", "1558387831.001731,1731,n1,3,4,0,0,1\n1558387832.000000,0,n2,0,0,1,25,0\n");
    let keys = ["--set", "path=s", "--set", "header=s.HEADER", "--set", "arrays=['v']"];
    let rows = records(&place.ok(&[&["sample", "file", "--json"], &keys[..]].concat()));
    let picked = Vec::from_iter(rows.iter().map(|it| format!("{} {} {}", it["host"], it["v"], it["ratio"])));
    assert_eq!(picked, [r#""n1" [3,4] null"#, r#""n2" [null,null] 25"#]);
    assert_eq!(rows[0]["time"], "2019-05-20T21:30:31.001731Z");
    place.write("s", "PRODUCERNAME,#TIME,Time Usec,x\nn3,1558387831.5,500000,1\n");
    assert_eq!(place.json(&["sample", "file", "--set", "path=s"])["host"], "n3");

    let Some(path) = crate::captured("ldms-store-csv/netdev.csv") else { return };
    let rows = records(&place.ok(&["sample", "file", "--json", "--set", &format!("path={path}")]));
    assert_eq!((&rows[0]["host"], &rows[1]["rx_bytes#lo"]), (&"s0".into(), &12_342_153.into()));
}

#[test]
fn two_sets_of_one_host_have_their_own_changes() {
    let place = Cluster::empty();
    let rows = "1.000,0,n1,1,100\n1.001,1000,n1,2,5000\n2.000,0,n1,1,110\n2.001,1000,n1,2,5020\n";
    place.write("s", &format!("#Time,Time_usec,ProducerName,component_id,x\n{rows}"));
    let graph = place.ok(&["import", "ldms", place.write("functions.conf", "s d DELTA 1 x 1 1\n")]);
    place.ok(&["run", place.write("graph.toml", &graph)]);
    let found = records(&std::fs::read_to_string(place.dir().join("derived/s.jsonl")).unwrap());
    assert_eq!(Vec::from_iter(found.iter().map(|it| it["d"].as_f64())), [Some(10.0), Some(20.0)]);
}

#[test]
fn on_a_cluster_the_relays_compute_and_the_ranger_stores() {
    let (cluster, _ranger) = Cluster::start(&["--no-web"]);
    let _patrols = [cluster.patrol("agg", &["--listen", "127.0.0.1:0"]), cluster.patrol("cn1", &["--allow-read", "."])];
    cluster.write("s", "#Time,Time_usec,ProducerName,component_id,x\n");
    cluster.write("functions.conf", "s r RATE 1 x 0.5 1\n");
    cluster.deploy(&cluster.ok(&["import", "ldms", "functions.conf", "--on", "cn1", "--relays", "agg"]));
    let (mut file, now) =
        (std::fs::File::options().append(true).open(cluster.dir().join("s")).unwrap(), crate::harness::now() as u64);
    std::io::Write::write_all(&mut file, format!("{},0,n1,1,4\n{now},0,n1,1,7\n", now - 2).as_bytes()).unwrap();
    let stored =
        || records(&String::from_utf8_lossy(&cluster.run(&["query", "--json", "SELECT host, r FROM s"]).stdout)).pop();
    assert_eq!(crate::harness::until("it is stored", stored), serde_json::json!({ "host": "n1", "r": 0.75 }));
}
