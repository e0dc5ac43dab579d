//! The `scrape` spy, on node_exporter and on pages that the tests serve.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use crate::captured::Page;
use crate::harness::captured;
use crate::{Ran, pick, run, servers};

fn scrape(port: u16, flags: &str) -> Ran {
    run(format!("scrape --json --set url=http://127.0.0.1:{port}/metrics {flags}").trim(), &[] as &[&Path])
}

/// Serves each page once.
fn serve(status: &'static str, pages: &[&str]) -> u16 {
    let (listener, pages) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Vec::from_iter(pages.iter().map(|page| page.to_string())));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for page in pages {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{page}",
                page.len()
            );
        }
    });
    port
}

#[test]
fn node_exporter_feeds_records_with_keys_and_counters() {
    let Some(program) = servers::program("prometheus-node-exporter") else { return };
    let (dir, port) = (tempfile::tempdir().unwrap(), servers::free_port());
    let listen = format!("--web.listen-address=127.0.0.1:{port}");
    let flags =
        [&listen, "--collector.disable-defaults", "--collector.cpu", "--collector.meminfo", "--collector.uname"];
    let _exporter = servers::start(&program, dir.path(), port, &flags);
    let (all, mem) = (scrape(port, "").clean(), run("mem --json", &[] as &[&Path]).clean());
    assert_eq!(all[0]["node_memory_MemTotal_bytes"].as_f64(), mem[0]["total"].as_f64());
    assert!(all.iter().any(|record| record["sysname"] == "Linux" && record["node_uname_info"] == 1.0));
    let rates = scrape(port, "--rate --set include=node_cpu_seconds_total").clean();
    assert_eq!(rates.len(), 8 * run("cores --json", &[] as &[&Path]).clean().len());
    assert!(rates.iter().all(|record| record["node_cpu_seconds_total"].as_f64().unwrap() < 60.0), "{rates:?}");
}

#[test]
fn every_sample_of_a_captured_page_arrives() {
    let Some(data) = captured() else { return };
    let file = data.join("node_exporter/e2e-output.txt");
    let records = scrape(serve("200 OK", &[&std::fs::read_to_string(&file).unwrap()]), "").clean();
    let mut ours: Vec<f64> =
        records.iter().flat_map(|record| record.as_object().unwrap().values()).filter_map(|it| it.as_f64()).collect();
    let mut theirs: Vec<f64> = Page::of(&file, "")
        .0
        .into_iter()
        .filter(|(name, value)| !name.starts_with('#') && value.is_finite())
        .map(|it| it.1)
        .collect();
    [&mut ours, &mut theirs].into_iter().for_each(|values| values.sort_by(f64::total_cmp));
    assert!(ours.len() > 3000 && ours == theirs, "{} and {}", ours.len(), theirs.len());
}

#[test]
fn labels_stay_text_and_a_bad_line_costs_only_itself() {
    let page = "# HELP m x\nm{name=\"run \\\"b\\\",c=1}\\n\\\\\",host=\"other\",} 1 1700000000000\nbroken{ 1\n\
        {\"a.b\", host=\"other\", name=\"z\", none=\"\"} NaN\nm{name=\"z\",host=\"other\"} 2 # {id=\"1\"} 3\nm{host=\"other\",name=\"z\"} 9\n# EOF\n";
    let ran = scrape(serve("200 OK", &[page]), "");
    assert_eq!(pick(&ran.records(), "host_,name,m,a.b"), "other,run \"b\",c=1}\n\\,1,null other,z,2,null");
    ran.complained(1, "line 3, `broken{ 1`");
    ran.complained(1, "an earlier line has the same name and labels");
}

#[test]
fn a_page_with_nothing_to_take_is_a_failure() {
    scrape(serve("200 OK", &["f-1\ng.5\n"]), "").complained(1, "gave no record: line 1, `f-1`: the name is followed");
    scrape(serve("200 OK", &["a 1\n"]), "--set include=b").complained(1, "no sample that `include`");
}

#[test]
fn counters_and_histograms_have_rates_and_one_reset_spares_the_others() {
    let page = |a, b| format!("# TYPE a counter\na_total {a}\n# TYPE h histogram\nh_count {b}\nlevel {b}\n");
    let rates = scrape(serve("200 OK", &[&page(9, 5), &page(1, 5)]), "--rate --every 10ms").clean();
    assert_eq!(pick(&rates, "a_total,h_count,level"), "null,0,5");
}

#[test]
fn dcgms_codes_for_no_value_are_null() {
    let gpu = |at, active, bytes, used| {
        format!(
            "DCGM_FI_PROF_SM_ACTIVE{{gpu=\"{at}\"}} {active}\nDCGM_FI_PROF_NVLINK_TX_BYTES{{gpu=\"{at}\"}} {bytes}\nDCGM_FI_DEV_GPU_UTIL{{gpu=\"{at}\"}} {used}\n"
        )
    };
    let page = gpu(0, "0.5", "7", "40")
        + &gpu(1, "140737488355328.0", "9223372036854775794", "4294967295")
        + &gpu(2, "0.7", "2147483634", "60");
    let fields = "DCGM_FI_PROF_SM_ACTIVE,DCGM_FI_PROF_NVLINK_TX_BYTES,DCGM_FI_DEV_GPU_UTIL";
    assert_eq!(pick(&scrape(serve("200 OK", &[&page]), "").clean(), fields), "0.5,7,40 null,null,null 0.7,null,60");
}

#[test]
fn an_exporter_that_fails_hangs_or_floods_is_named() {
    scrape(serve("503 Busy", &["collector failed"]), "").complained(1, "503 Service Unavailable: collector failed");
    scrape(serve("200 OK", &["<html>"]), "").complained(1, "`/metrics`");
    scrape(serve("200 OK", &[&"#".repeat(17 << 20)]), "").complained(1, "more than 16777216 bytes");
    let many: String = (0..2000).map(|n| format!("m{n} 1\n")).collect();
    scrape(serve("200 OK", &[&many]), "").complained(1, "more than 1900 names; choose some with `include`");
    assert_eq!(pick(&scrape(serve("200 OK", &[&many]), "--set include=m1? --set exclude=m10").clean(), "m11"), "1");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    scrape(silent.local_addr().unwrap().port(), "--set timeout=200ms").complained(1, "timeout");
}
