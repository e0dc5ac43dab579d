//! The tables of a store's file, its version, and how it is opened.

use std::path::Path;
use std::time::Duration;

use cairn_proto::{Schema, wire};
use prost::Message;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// `Cair`, in the file's header.
const APPLICATION: i32 = 0x4361_6972;
/// No block spans more than this, which bounds the part of the index that a range of time needs.
pub const MAX_SPAN: Duration = Duration::from_secs(6 * 3600);
/// Recent records are kept in so many parts by host, so that a query for one host reads one part.
pub const BUCKETS: u64 = 32;
const BUSY: Duration = Duration::from_secs(5);

/// Step N turns a file of version N into one of version N + 1. A released step never changes: add another.
const STEPS: &[&str] = &["
    CREATE TABLE state (owner INTEGER NOT NULL, checkpoint BLOB);
    INSERT INTO state VALUES (0, NULL);
    CREATE TABLE schemas (id INTEGER PRIMARY KEY AUTOINCREMENT, hash BLOB NOT NULL UNIQUE, definition BLOB NOT NULL);
    CREATE TABLE series (id INTEGER PRIMARY KEY, schema INTEGER NOT NULL, host TEXT NOT NULL, UNIQUE (schema, host));
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, series INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        records INTEGER NOT NULL, fill INTEGER NOT NULL, ranges BLOB NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX blocks_by_series ON blocks (series, last, first);
    CREATE INDEX blocks_by_age ON blocks (last);
    CREATE TABLE recent (
        id INTEGER PRIMARY KEY, schema INTEGER NOT NULL, bucket INTEGER NOT NULL, first INTEGER NOT NULL,
        last INTEGER NOT NULL, records INTEGER NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX recent_by_schema ON recent (schema, bucket, last, first);
"];

pub fn bucket(host: &str) -> i64 {
    (xxh3_64(host.as_bytes()) % BUCKETS) as i64
}

pub fn definition(schema: &Schema) -> Vec<u8> {
    wire::Schema::from(schema).encode_to_vec()
}

/// A schema's number, and the schema unless it is damaged.
pub type Stored = (i64, Option<Schema>);

/// Every schema, oldest first.
pub fn schemas(db: &Connection) -> Result<Vec<Stored>> {
    let mut select = db.prepare("SELECT id, hash, definition FROM schemas ORDER BY id")?;
    let rows = select.query_map([], |row| {
        let (hash, definition) = (row.get_ref(1)?.as_blob().ok(), row.get_ref(2)?.as_blob().unwrap_or_default());
        let schema = wire::Schema::decode(definition).ok().and_then(|schema| Schema::try_from(schema).ok());
        Ok((row.get(0)?, schema.filter(|schema| hash == Some(&schema.id().0.to_le_bytes()))))
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

/// The file's version, which is zero for an empty one.
fn version(db: &Connection, newest: usize) -> Result<usize> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let tables: i64 = db.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    match (pragma("application_id")?, usize::try_from(pragma("user_version")?).unwrap_or(usize::MAX)) {
        (0, 0) if tables == 0 => Ok(0),
        (APPLICATION, version) if version <= newest => Ok(version),
        (APPLICATION, version) => {
            Err(Error(format!("it has format {version}, from a newer version of Cairn; this one knows {newest}")))
        }
        _ => Err(Error("it is not one of Cairn's stores".into())),
    }
}

/// Takes all the missing steps in one transaction, so that a crash leaves the file as it was.
fn migrate(db: &mut Connection, steps: &[&str]) -> Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let missing = &steps[version(&transaction, steps.len())?..];
    if !missing.is_empty() {
        missing.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "application_id", APPLICATION)?;
        transaction.pragma_update(None, "user_version", steps.len() as i64)?;
    }
    Ok(transaction.commit()?)
}

/// Opens a store for its one writer, and makes or upgrades it if need be.
pub fn open_to_write(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY)?;
    // Nothing may be changed in a file that is not ours.
    if version(&db, STEPS.len())? == 0 {
        // A block takes a few KiB and leaves part of a page empty, which with pages of 4 KiB is a sixth of the file.
        db.execute_batch("PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608")?;
    db.execute_batch("PRAGMA wal_autocheckpoint = 4096")?;
    migrate(&mut db, STEPS)?;
    Ok(db)
}

/// Opens a store and holds it as it is now. It is `None` if the file has no tables yet.
pub fn open_to_read(path: &Path) -> Result<Option<Connection>> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let snapshot = |db: Connection| {
        db.busy_timeout(BUSY)?;
        db.execute_batch("BEGIN")?;
        match version(&db, STEPS.len())? {
            0 => Ok(None),
            version if version < STEPS.len() => {
                Err(Error("it has an older format; start its ranger once to upgrade it".into()))
            }
            _ => Ok(Some(db)),
        }
    };
    snapshot(Connection::open_with_flags(path, flags)?).or_else(|error| {
        // A reader must be able to make the log's index. With no log, as in a read-only copy, it needs none.
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        if Path::new(&log).exists() {
            return Err(error);
        }
        let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        snapshot(Connection::open_with_flags(
            format!("file:{escaped}?immutable=1"),
            flags | OpenFlags::SQLITE_OPEN_URI,
        )?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_takes_only_the_missing_steps_and_a_failed_one_changes_nothing() {
        let mut db = Connection::open_in_memory().unwrap();
        migrate(&mut db, STEPS).unwrap();
        db.execute("UPDATE state SET checkpoint = x'01'", []).unwrap();
        let next = [STEPS, &["ALTER TABLE state ADD COLUMN more INTEGER DEFAULT 7"]].concat();
        assert!(migrate(&mut db, &[&next[..], &["not SQL"]].concat()).is_err());
        assert_eq!(version(&db, STEPS.len()), Ok(STEPS.len()));

        migrate(&mut db, &next).unwrap();
        let state = db.query_row("SELECT checkpoint, more FROM state", [], |row| Ok((row.get(0)?, row.get(1)?)));
        assert_eq!(state, Ok((vec![1u8], 7)));
        assert!(migrate(&mut db, STEPS).unwrap_err().0.contains("newer version"));
    }
}
