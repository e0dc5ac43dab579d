//! What the sinks put on the wire, and what they do with each kind of answer, against mocks.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use prost::Message;
use serde_json::{Value, json};

use crate::rig::{Mock, Request, Rig, noted};

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
}

fn series(request: &Request) -> Vec<Series> {
    WriteRequest::decode(&*snap::raw::Decoder::new().decompress_vec(&request.body).unwrap()).unwrap().series
}

/// The values in requests of any of the three sinks, whose records have one integer.
fn values(requests: &[Request]) -> Vec<i64> {
    let values = |request: &Request| -> Vec<i64> {
        if request.head.contains("snappy") {
            series(request).iter().map(|series| series.samples[0].value as i64).collect()
        } else if let Ok(points) = serde_json::from_slice::<Vec<Value>>(&request.body) {
            points.iter().map(|point| point["value"].as_i64().unwrap()).collect()
        } else {
            let value = |line: &str| line.split_once(" v=")?.1.split_once('i')?.0.parse().ok();
            request.text().lines().map(|line| value(line).unwrap()).collect()
        }
    };
    requests.iter().flat_map(values).collect()
}

fn numbered(count: i64) -> Vec<Value> {
    (0..count).map(|n| json!({"time": n, "v": n, "text": null})).collect()
}

/// Runs 100 numbered records into each sink, in requests of about ten, to a mock of its own.
fn each_sink<A>(answer: impl Fn() -> A) -> (Rig, [(&'static str, Mock); 3])
where
    A: FnMut(&Request) -> (u16, String) + Send + 'static,
{
    let kinds =
        [("remote_write", "batch = 10"), ("influx", "batch = 10\nbucket = 'b'"), ("opentsdb", "batch_size = 1024")];
    let (rig, mocks) = (Rig::start(), kinds.map(|(kind, _)| (kind, Mock::start(answer()))));
    let keys = [0, 1, 2].map(|n| format!("kind = '{}'\n{}\nurl = '{}'", kinds[n].0, kinds[n].1, mocks[n].1.url));
    rig.feed("", &numbered(100), &[0, 1, 2].map(|n| (kinds[n].0, keys[n].as_str())));
    (rig, mocks)
}

#[test]
fn after_a_passing_fault_each_value_arrives_once_and_in_order() {
    let (rig, mocks) = each_sink(|| {
        let mut statuses = [204, 500, 204, 204, 429, 503, 204, 408].into_iter();
        move |_: &Request| (statuses.next().unwrap_or(204), String::new())
    });
    for (sink, mock) in mocks {
        assert_eq!(rig.written(sink, 100), [].into());
        assert_eq!(values(&mock.taken()), Vec::from_iter(0..100), "{sink}");
    }
}

#[test]
fn a_refused_request_is_not_sent_again_and_is_counted_once_with_the_reason() {
    let (rig, mocks) = each_sink(|| {
        let mut replies = [(422, "no such luck at 1700000000"), (500, "")].into_iter();
        move |_: &Request| replies.next().map_or((204, String::new()), |(status, body)| (status, body.into()))
    });
    for (sink, mock) in mocks {
        let (notes, refused) = (rig.written(sink, 100), values(&mock.requests()[..1]).len());
        assert_eq!((noted(&notes, "422 Unprocessable Entity: no such luck at N"), notes.len()), (refused as u64, 1));
        assert_eq!(values(&mock.taken()), Vec::from_iter(refused as i64..100), "{sink}");
    }
    assert!(rig.cluster.ok(&["status"]).contains("no such luck"));
    rig.ranger.logs("no such luck");
}

#[test]
fn wrong_credentials_or_a_wrong_address_keep_the_records_until_they_are_mended() {
    let status = Arc::new(Mutex::new(401));
    let (rig, mocks) = each_sink(|| {
        let status = status.clone();
        // VictoriaMetrics says this with a 400.
        move |_: &Request| (*status.lock().unwrap(), "unsupported path requested".into())
    });
    for next in [401, 403, 404, 400, 415, 307] {
        *status.lock().unwrap() = next;
        mocks.iter().for_each(|(sink, _)| assert_eq!(rig.troubled(sink, &format!("answered {next}"))["written"], 0));
    }
    *status.lock().unwrap() = 204;
    for (sink, mock) in mocks {
        assert_eq!(rig.written(sink, 100), [].into());
        assert_eq!(values(&mock.taken()), Vec::from_iter(0..100), "{sink}");
        assert!(mock.requests().iter().all(|request| !request.head.contains("elsewhere")));
    }
}

#[test]
fn a_request_that_is_too_large_is_sent_in_parts() {
    let (rig, mocks) = each_sink(|| {
        |request: &Request| {
            let values = values(std::slice::from_ref(request));
            (if values.len() > 3 || values.contains(&50) { 413 } else { 204 }, String::new())
        }
    });
    for (sink, mock) in mocks {
        assert_eq!(noted(&rig.written(sink, 100), "413"), 1);
        assert_eq!(values(&mock.taken()), Vec::from_iter((0..50).chain(51..100)), "{sink}");
    }
}

#[test]
fn a_long_run_of_samples_that_are_too_old_takes_few_requests() {
    let mock = Mock::start(|request| match series(request)[0].samples[0].value < 4000.0 {
        true => (400, "out of bounds".into()),
        false => (204, String::new()),
    });
    let (rig, sink) = (Rig::start(), format!("kind = 'remote_write'\nurl = '{}'", mock.url));
    rig.feed("", &numbered(5000), &[("sink", &sink)]);
    let dropped = noted(&rig.written("sink", 5000), "out of bounds") as i64;
    assert!((4000..=4000 + 4000 / 64).contains(&dropped), "{dropped}");
    assert_eq!(values(&mock.taken()), Vec::from_iter(dropped..5000));
    assert!(mock.requests().len() < 1500, "{}", mock.requests().len());
}

#[test]
fn remote_write_sorts_labels_and_sends_a_series_in_order_unless_it_is_told_not_to() {
    let (rig, mocks) = (Rig::start(), [(); 2].map(|()| Mock::start(|_| (204, String::new()))));
    let sink = |n: usize| format!("kind = 'remote_write'\nurl = '{}'\nout_of_order = {}", mocks[n].url, n == 1);
    let records = [(5, "a", 0), (3, "a", 1), (3, "b", 2), (5, "a", 3), (6, "a", 4)];
    let records = records.map(|(time, key, v)| json!({"time": time, "z": key, "_a": 1, "_1": 1, "v": v}));
    rig.feed("keys = ['z', '_a', '_1']", &records, &[("strict", &sink(0)), ("any", &sink(1))]);
    assert_eq!((noted(&rig.written("strict", 5), "no newer"), rig.written("any", 5).len()), (2, 0));
    assert_eq!(mocks.each_ref().map(|mock| values(&mock.taken())), [vec![0, 2, 4], vec![0, 1, 2, 3, 4]]);
    let request = &mocks[0].taken()[0];
    let labels: Vec<_> = series(request).remove(0).labels.into_iter().map(|label| label.name).collect();
    assert_eq!(labels, ["_1", "__name__", "_a", "host", "z"]);
    for header in ["content-type: application/x-protobuf", "user-agent: cairn/", "remote-write-version: 0.1.0"] {
        assert!(request.head.contains(header), "{}", request.head);
    }
}

#[test]
fn a_revised_window_goes_only_where_it_replaces_the_first_row_and_a_late_remainder_goes_nowhere() {
    let kinds = ["'remote_write'", "'influx'\nbucket = 'b'", "'opentsdb'", "'opentsdb'\nrevisions = true"];
    let (rig, mocks) = (Rig::start(), kinds.map(|_| Mock::start(|_| (204, String::new()))));
    let keys = [0, 1, 2, 3].map(|n| format!("kind = {}\nurl = '{}'", kinds[n], mocks[n].url));
    let rows = [(101, json!(0)), (102, json!(1)), (103, Value::Null)];
    let rows = rows.map(|(v, revision)| json!({"time": 0, "v": v, "complete": false, "revision": revision}));
    let names = ["a", "b", "c", "d"];
    rig.feed("types = { revision = 'u64' }", &rows, &[0, 1, 2, 3].map(|n| (names[n], keys[n].as_str())));
    for (n, sent) in [&[101][..], &[101, 102], &[101], &[101, 102]].into_iter().enumerate() {
        assert_eq!(noted(&rig.written(names[n], 3), "dropped rows"), 3 - sent.len() as u64);
        assert_eq!(values(&mocks[n].taken()).into_iter().filter(|v| *v > 100).collect::<Vec<_>>(), sent);
    }
}

#[test]
fn an_integer_that_a_format_cannot_hold_is_counted() {
    let influx = |integers| format!("'influx'\nbucket = 'b'\nintegers = '{integers}'");
    let cases = [
        ("signed", influx("signed"), " small=1i ", "too large", 1),
        ("unsigned", influx("unsigned"), " small=1u,big=18446744073709551615u ", "", 0),
        ("float", influx("float"), " small=1.0,big=1.8446744073709552e19 ", "rounded", 1),
        ("put", "'opentsdb'".into(), "\"value\":1.8446744073709552e19,", "rounded", 1),
        ("write", "'remote_write'".into(), "", "rounded", 1),
    ];
    let (rig, mocks) = (Rig::start(), cases.each_ref().map(|_| Mock::start(|_| (204, String::new()))));
    let keys: Vec<_> =
        cases.iter().zip(&mocks).map(|(case, mock)| format!("kind = {}\nurl = '{}'", case.1, mock.url)).collect();
    let sinks: Vec<_> = cases.iter().zip(&keys).map(|(case, keys)| (case.0, keys.as_str())).collect();
    rig.feed("types = { small = 'u64', big = 'u64' }", &[json!({"time": 0, "small": 1, "big": u64::MAX})], &sinks);
    for ((sink, _, sent, note, count), mock) in cases.iter().zip(&mocks) {
        assert_eq!(noted(&rig.written(sink, 1), note), *count, "{sink}");
        let body = String::from_utf8_lossy(&mock.taken()[0].body).into_owned();
        assert!(body.contains(sent), "{body}");
    }
}

#[test]
fn opentsdb_over_http_counts_each_refused_point_and_waits_out_trouble_with_storage() {
    let mut replies = [
        json!({"success": 0, "failed": 0, "timeouts": 3, "errors": []}),
        json!({"success": 2, "failed": 1, "errors": [{"error": "Storage exception: region is offline"}]}),
        json!({"success": 1, "failed": 2, "errors": [{"error": "Unknown metric"}, {"error": "Unknown metric"}]}),
    ]
    .into_iter();
    let mock = Mock::start(move |_| replies.next().map_or((204, String::new()), |reply| (400, reply.to_string())));
    let rig = Rig::start();
    rig.feed("", &numbered(200), &[("sink", &format!("kind = 'opentsdb'\nurl = '{}'", mock.url))]);
    assert_eq!(rig.written("sink", 200), [("dropped points: the server answered Unknown metric".into(), 2)].into());
    let requests = mock.requests();
    assert_eq!(values(&requests[2..]), Vec::from_iter(0..200));
    assert!(requests[0].head.starts_with("POST /api/put?details=true&sync=true "));
    assert!(requests.iter().all(|request| request.body.len() <= 4096));
}

#[test]
fn opentsdb_over_telnet_counts_each_refused_line_and_sends_again_when_throttled() {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (sink, lines) =
        (format!("kind = 'opentsdb'\nurl = 'telnet://{}'", listener.local_addr().unwrap()), seen.clone());
    std::thread::spawn(move || {
        for answer in ["put: Please throttle writes: busy\n", "put: unknown metric: No such name\n"] {
            let (mut stream, mut text) = (listener.accept().unwrap().0, String::new());
            stream.read_to_string(&mut text).unwrap();
            lines.lock().unwrap().push(text);
            stream.write_all(answer.as_bytes()).unwrap();
        }
    });
    let (rig, long) = (Rig::start(), "x".repeat(250));
    let records =
        [json!({"time": 0, "v": 1.0}), json!({"time": 0, "v": 2.0, "a": long, "b": long, "c": long, "d": long})];
    rig.feed("keys = ['a', 'b', 'c', 'd']", &records, &[("sink", &sink)]);
    let notes = rig.written("sink", 2);
    assert_eq!((noted(&notes, "unknown metric"), noted(&notes, "1024 bytes"), notes.len()), (1, 1, 2));
    assert_eq!(*seen.lock().unwrap(), vec![format!("put cairn_job_v {} 1.0 host=n1\n", rig.start / 1000); 2]);
}

#[test]
fn a_server_that_never_answers_times_out_and_acknowledges_nothing() {
    let (rig, silent) = (Rig::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let sink =
        |scheme| format!("kind = 'opentsdb'\nurl = '{scheme}://{}'\ntimeout = '200ms'", silent.local_addr().unwrap());
    rig.feed("", &numbered(1), &[("http", &sink("http")), ("telnet", &sink("telnet"))]);
    for sink in ["http", "telnet"] {
        assert_eq!(rig.troubled(sink, "timeout")["written"], 0);
    }
}
