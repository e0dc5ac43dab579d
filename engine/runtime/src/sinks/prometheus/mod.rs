//! The `prometheus` sink, which serves a page to scrape.

mod server;
mod table;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use serde::Deserialize;
use server::Server;
use table::Table;

use super::background::Background;
use super::http::{Keys, tls};
use super::metrics::{self, Namer};
use super::secret::{Redactor, Secret};

const LISTEN: &str = "9464";
const EXPIRE: Duration = Duration::from_secs(300);
const MAX_SERIES: usize = 250_000;

#[derive(Deserialize)]
pub(super) struct Config {
    listen: Option<toml::Value>,
    prefix: Option<String>,
    expire: Option<Span>,
    max_series: Option<usize>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
}

impl Config {
    /// `HOST:PORT`. A port alone is on loopback.
    fn address(&self) -> Result<String, &'static str> {
        let text = match &self.listen {
            None => LISTEN.into(),
            Some(toml::Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        let is_name =
            |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        match text.split_once(':') {
            None if text.parse::<u16>().is_ok() => Ok(format!("127.0.0.1:{text}")),
            Some((host, port)) if is_name(host) && port.parse::<u16>().is_ok() => Ok(text),
            _ if text.parse::<SocketAddr>().is_ok() => Ok(text),
            _ => Err("write a port for loopback, or an address: `0.0.0.0:9464` is every interface"),
        }
    }

    fn login(&self) -> Result<Option<(&'static str, String)>, String> {
        // No error of this sink holds another's words, so there is nothing to redact.
        let read = |secret: &Secret| secret.read(&mut Redactor::default());
        Ok(match (&self.user, &self.password, &self.token) {
            (Some(user), Some(password), _) => {
                Some(("Basic", base64::prelude::BASE64_STANDARD.encode(format!("{user}:{}", read(password)?))))
            }
            (.., Some(token)) => Some(("Bearer", read(token)?.trim().into())),
            _ => None,
        })
    }
}

pub(super) struct PrometheusSink {
    namer: Namer,
    table: Arc<Mutex<Table>>,
    notes: Notes,
    /// Dropping it frees the port, before the sink's replacement is built.
    _server: Background,
}

impl SinkKind for PrometheusSink {
    type Config = Config;
    const ABOUT: About = About {
        name: "prometheus",
        text: "Serves the latest value of each series at `/metrics`, for Prometheus to scrape. A record is delivered \
               once it is on the page, so values between two scrapes are never seen. `remote_write` sends them all.",
        keys: &[
            Key::optional("listen", "`\"127.0.0.1:9464\"`", "The address and port. A port alone is on loopback."),
            metrics::PREFIX_KEY,
            Key::optional("expire", "`\"5m\"`", "A series leaves the page when it has had no record for this long."),
            Key::optional("max_series", "`250000`", "Values of any more series are dropped and counted."),
            Key::optional("cert_file", "none", "A PEM file of the server's certificate chain, which turns TLS on."),
            Keys::KEY_FILE,
            Key::optional("user", "none", "The user that a scraper must give in basic authentication."),
            Keys::PASSWORD,
            Key::optional("token", "none", "A secret that a scraper must send as `Authorization: Bearer`."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        metrics::check(config.prefix.as_deref(), setup, &mut problems);
        problems.extend(config.address().err().map(|why| Problem::new(why).under("listen")));
        let Config { user, password, token, cert_file, key_file, .. } = config;
        let flaws = [
            (config.expire.is_some_and(|expire| expire.0.is_zero()), "expire", "`expire` must be more than zero"),
            (config.max_series == Some(0), "max_series", "`max_series` must be at least 1"),
            (cert_file.is_some() && key_file.is_none(), "cert_file", "`cert_file` needs `key_file`"),
            (key_file.is_some() && cert_file.is_none(), "key_file", "`key_file` needs `cert_file`"),
            (user.is_some() && password.is_none(), "user", "`user` needs `password`"),
            (password.is_some() && user.is_none(), "password", "`password` needs `user`"),
            (user.as_ref().is_some_and(|user| user.contains(':')), "user", "a user's name cannot hold a colon"),
            (user.is_some() && token.is_some(), "token", "give `user` and `password`, or `token`, but not both"),
        ];
        problems.extend(flaws.into_iter().filter(|flaw| flaw.0).map(|(_, key, why)| Problem::new(why).under(key)));
        let mut outline = Outline::default();
        outline.reads.extend([cert_file, key_file].into_iter().flatten().cloned());
        outline.reads.extend([password, token].into_iter().flatten().filter_map(Secret::path).map(Path::to_owned));
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let expire = config.expire.map_or(EXPIRE, |expire| expire.0);
        let table = Arc::new(Mutex::new(Table::new(config.max_series.unwrap_or(MAX_SERIES), expire, Instant::now())));
        let tls = config.cert_file.as_ref().zip(config.key_file.as_ref()).map(|(cert, key)| tls::acceptor(cert, key));
        let server = Server { table: Arc::clone(&table), tls: tls.transpose()?, login: config.login()? };
        let scheme = if server.tls.is_some() { "https" } else { "http" };

        let address = config.address()?;
        let failed = |error| format!("cannot listen on {address}: {error}");
        let listener = TcpListener::bind(&address).map_err(failed)?;
        let bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(failed)?;
        let background = Background::start(&site.name).map_err(failed)?;
        let listener = background.wait(async { tokio::net::TcpListener::from_std(listener) }).map_err(failed)?;
        background.handle.spawn(server.run(listener));
        tracing::info!("the sink `{}` serves {scheme}://{bound}/metrics", printable(&site.name));
        let namer = Namer::new(config.prefix.as_deref());
        Ok(Box::new(PrometheusSink { namer, table, notes: Notes::default(), _server: background }))
    }
}

impl Sink for PrometheusSink {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        let layout = self.namer.layout(batch.schema());
        let (mut table, now) = (self.table.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        batch.records().for_each(|record| table.insert(&layout, record, now, &mut self.notes));
        Ok(())
    }

    fn notes(&mut self) -> Notes {
        std::mem::take(&mut self.notes)
    }
}
