//! A cluster's history, through its ranger or from the files of one that has stopped.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cairn_proto::Batch;
use cairn_proto::codec::Decoder;
use cairn_proto::wire::{self, reading::What, request};
pub use cairn_store::{Column, Output, Reply, Selection, Table};
use serde::de::DeserializeOwned;

use super::Client;
use crate::Error;
use crate::home;
use crate::transport::TransportError;

/// Reads what `store` stones have kept. A call that reads records gives back a warning for each damaged block that it
/// has had to leave out.
#[derive(Clone, Debug)]
pub struct History(Source);

#[derive(Clone, Debug)]
enum Source {
    Ranger(Client),
    Files(PathBuf),
}

/// The directory with the stores of `dir`: a ranger's, or else those of `cairn run`, or else those of a backup.
///
/// # Errors
/// If it has none.
pub fn stores_in(dir: &Path) -> Result<PathBuf, Error> {
    let homes = [dir.join(home::RANGER), dir.join(home::RUN), dir.into()].into_iter();
    homes.map(|home| home.join(cairn_store::DIRECTORY)).find(|path| path.is_dir()).ok_or_else(|| {
        Error::new(format!(
            "{} has no history; a graph needs a `store` stone to keep any, and a ranger elsewhere needs --ranger",
            dir.display()
        ))
    })
}

fn on_wire(selection: &Selection) -> wire::Selection {
    let Selection { table, hosts, from, to, fields } = selection.clone();
    let hosts = hosts.map(|hosts| hosts.to_string()).unwrap_or_default();
    wire::Selection {
        table,
        hosts,
        from: from.0,
        to: to.0,
        narrowed: fields.is_some(),
        fields: fields.unwrap_or_default(),
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| Error::new(format!("cannot read the ranger's answer: {error}")))
}

impl From<Client> for History {
    fn from(client: Client) -> History {
        History(Source::Ranger(client))
    }
}

#[allow(clippy::missing_errors_doc)]
impl History {
    /// Asks the ranger, as [`Client::connect`] finds it. If none runs there, it reads the files in `dir`.
    pub fn open(dir: &Path, ranger: Option<&str>) -> Result<History, Error> {
        let in_use = [home::RUN, home::RANGER].iter().any(|home| home::published(&dir.join(home)).is_some());
        if ranger.is_none() && !in_use {
            return stores_in(dir).map(|path| History(Source::Files(path)));
        }
        Client::connect(dir, ranger).map(History::from).or_else(|error| {
            // The history of a `cairn run` on this host is no stand-in for a cluster's.
            let path =
                Some(dir.join(home::RANGER).join(cairn_store::DIRECTORY)).filter(|path| !in_use && path.is_dir());
            let path = path.ok_or(error.clone())?;
            tracing::warn!("{error}; reading {} instead", path.display());
            Ok(History(Source::Files(path)))
        })
    }

    /// The tables, by name.
    pub fn tables(&self) -> Result<Vec<Table>, Error> {
        let mut tables = Vec::new();
        match &self.0 {
            Source::Files(path) => tables = cairn_store::History::open(path)?.tables(),
            Source::Ranger(client) => {
                _ = client.read(
                    What::Tables(wire::Nothing {}),
                    |json| Ok(parse(json).map(|table| tables.push(table)).is_ok()),
                    |_| true,
                )?
            }
        }
        Ok(tables)
    }

    /// Reports on a job, or lists some.
    #[doc(hidden)]
    pub fn jobs(&self, question: &crate::jobs::Question) -> Result<serde_json::Value, Error> {
        match &self.0 {
            Source::Files(path) => crate::jobs::answer(path, question.clone(), None)
                .map_err(|why| Error::new(cairn_proto::text::printable(&why))),
            Source::Ranger(client) => client.jobs(question),
        }
    }

    /// The number of records that a scan may give, for a progress bar. It may give fewer.
    pub fn estimate(&self, selection: &Selection) -> Result<u64, Error> {
        let mut records = 0;
        match &self.0 {
            Source::Files(path) => records = cairn_store::History::open(path)?.estimate(selection)?,
            Source::Ranger(client) => {
                _ = client.read(
                    What::Estimate(on_wire(selection)),
                    |json| parse(json).map(|count| records = count).map(|()| true),
                    |_| true,
                )?
            }
        }
        Ok(records)
    }

    /// Gives the selected records to `each` until that says no more: first what is in blocks, host by host, and then the
    /// last minute's. Each host's come in order of time, apart from any that arrived late. Of a window that was revised,
    /// only the last revision is given.
    pub fn scan(&self, selection: &Selection, each: impl FnMut(Batch) -> bool) -> Result<Vec<String>, Error> {
        match &self.0 {
            Source::Files(path) => read_files(path, |history| history.scan(selection, each)),
            Source::Ranger(client) => client.read(What::Scan(on_wire(selection)), |_| Ok(true), each),
        }
    }

    /// Runs one SELECT for at most `time`, and gives its result to `each` until that says no more.
    pub fn query(&self, sql: &str, time: Duration, mut each: impl FnMut(Reply) -> bool) -> Result<Vec<String>, Error> {
        let client = match &self.0 {
            Source::Files(path) => {
                return read_files(path, |history| history.query(sql, cairn_store::Limit::new(time), each));
            }
            Source::Ranger(client) => client,
        };
        let (query, mut begun) =
            (wire::Query { sql: sql.into(), time: super::nanos(Some(time)).unwrap_or_default() }, false);
        let reply = |json: &str| match std::mem::replace(&mut begun, true) {
            true => parse(json).map(Reply::Row).map(&mut each),
            false => parse(json).map(Reply::Columns).map(&mut each),
        };
        client.read(What::Query(query), reply, |_| true)
    }
}

fn read_files(
    path: &Path,
    read: impl FnOnce(&cairn_store::History) -> cairn_store::Result<()>,
) -> Result<Vec<String>, Error> {
    let history = cairn_store::History::open(path)?;
    read(&history)?;
    Ok(history.warnings())
}

impl Client {
    fn read(
        &self,
        what: What,
        mut on_json: impl FnMut(&str) -> Result<bool, Error>,
        mut on_batch: impl FnMut(Batch) -> bool,
    ) -> Result<Vec<String>, Error> {
        let (_, _writer, mut reader) = self.request(request::What::Read(wire::Reading { what: Some(what) }))?;
        let mut decoder = Decoder::default();
        loop {
            let part;
            (part, reader) = self.driver.wait(async move { (reader.next::<wire::ReadingPart>().await, reader) })?;
            let part = part.and_then(|part| part.ok_or(TransportError::Abandoned));
            let part = part.map_err(|error| Error::new(format!("the result is incomplete: {error}")))?;
            for json in &part.json {
                if !on_json(json)? {
                    return Ok(part.warnings);
                }
            }
            let wanted = decoder.decode(part.batches).map_err(Error::new)?.into_iter().all(&mut on_batch);
            if wanted && !part.error.is_empty() {
                return Err(Error::new(cairn_proto::text::printable(&part.error)));
            } else if part.done || !wanted {
                return Ok(part.warnings);
            }
        }
    }
}
