//! Files that are damaged, foreign or too new.

use cairn_store::{History, Retention, Writer};
use rusqlite::Connection;
use serde_json::json;

use crate::{Place, ask, commit, load};

fn spoil(place: &Place, sql: &str) {
    assert_eq!(Connection::open(place.file()).unwrap().execute(sql, []), Ok(1));
}

#[test]
fn a_damaged_block_is_named_and_the_rest_reads() {
    let place = Place::new();
    place.fill([load(1..=2, 0..1210)]);
    spoil(&place, "UPDATE blocks SET data = unhex('ff' || substr(hex(data), 3)) WHERE id = 2");
    spoil(&place, "UPDATE blocks SET data = substr(data, 1, 20) WHERE id = 6");
    // A damaged range must not hide its block.
    spoil(&place, "UPDATE blocks SET ranges = zeroblob(length(ranges)) WHERE id = 1");
    // The writer would join the damaged last block with these, and leaves it be.
    place.fill([load(2..=2, 1210..1810)]);
    let history = place.history();
    assert_eq!(
        ask(&history, "SELECT host, count(*) FROM load WHERE level > 0.5 GROUP BY 1"),
        Ok(json!([["cn1", 610], ["cn2", 1800]]))
    );
    let lacks = |rest| format!("a block of the store `history` is damaged, so `load` lacks records of host {rest}");
    let ranges = [
        "cn1 from 2026-01-01T00:10:00Z to 2026-01-01T00:19:59Z",
        "cn2 from 2026-01-01T00:20:00Z to 2026-01-01T00:20:09Z",
    ];
    assert_eq!(history.warnings(), ranges.map(lacks));
}

#[test]
fn damaged_recent_records_do_not_stop_the_writer_and_stay_reported() {
    let place = Place::new();
    let mut crashed = place.writer();
    (0..3).for_each(|round| commit(&mut crashed, [load(1..=1, round * 5..round * 5 + 5)]));
    spoil(&place, "UPDATE recent SET data = x'00' WHERE id = 2");
    place.fill([load(1..=1, 15..20)]);
    let history = place.history();
    assert_eq!(ask(&history, "SELECT count(*) FROM load"), Ok(json!([[15]])));
    assert!(history.warnings()[0].ends_with("from 2026-01-01T00:00:05Z to 2026-01-01T00:00:09Z"));
}

#[test]
fn no_damaged_byte_of_the_file_gives_a_wrong_value_or_a_panic() {
    let place = Place::new();
    place.fill([load(1..=2, 0..700)]);
    let (whole, mut noticed) = (std::fs::read(place.file()).unwrap(), 0);
    for at in (0..whole.len()).filter(|&at| whole[at] != 0).step_by(23) {
        let (copy, mut bytes) = (Place::new(), whole.clone());
        bytes[at] ^= 0x55;
        std::fs::write(copy.file(), bytes).unwrap();
        let Ok(history) = History::open(copy.dir()) else { continue };
        let wrong = ask(
            &history,
            "SELECT count(*) FROM load WHERE n != seconds(time) - 1767225600 OR 'cn' || cast(level AS int) != host",
        );
        assert!(wrong.is_err() || wrong == Ok(json!([[0]])), "byte {at}");
        noticed += history.warnings().len();
    }
    assert!(noticed > 0);
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_alone() {
    for (change, cause) in
        [("PRAGMA user_version = 99", "newer version"), ("PRAGMA application_id = 1", "not one of Cairn's")]
    {
        let place = Place::new();
        place.fill([load(1..=1, 0..5)]);
        Connection::open(place.file()).unwrap().execute_batch(change).unwrap();
        let before = std::fs::read(place.file()).unwrap();
        let errors = [Writer::open(&place.file(), Retention::default()).err(), History::open(place.dir()).err()];
        assert!(
            errors.iter().all(|error| error
                .as_ref()
                .is_some_and(|error| error.0.contains(cause) && error.0.contains("history.db"))),
            "{errors:?}"
        );
        assert_eq!(std::fs::read(place.file()).unwrap(), before);
    }
}
