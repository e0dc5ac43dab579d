//! The `nats` sink: its keys, and what it does with each of JetStream's answers.

mod link;
mod subject;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use link::{Answer, Link};
use serde::Deserialize;

use super::http::{Keys, holds_secret, tls};
use super::messages::{Messages, Progress};
use super::secret::{Redactor, Secret, read_file};

const SUBJECT: &str = "cairn.{stream}.{host}";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The most messages that wait for an acknowledgement.
const WINDOW: usize = 512;

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    url: String,
    subject: Option<String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
    nkey: Option<Secret>,
    creds: Option<Secret>,
    timeout: Option<Span>,
    #[serde(skip)]
    progress: Progress,
}

impl Config {
    fn subject(&self) -> &str {
        self.subject.as_deref().unwrap_or(SUBJECT)
    }

    /// No error quotes the URL.
    fn servers(&self) -> Result<Vec<ServerAddr>, &'static str> {
        let server = |url: &str| match url.parse::<ServerAddr>() {
            _ if holds_secret(url) => Err("a URL cannot hold a user, password or token; use the keys for those"),
            Ok(server) if ["nats", "tls"].contains(&server.scheme()) && !server.host().is_empty() => Ok(server),
            _ => Err("this is not a URL such as `nats://HOST:4222` or `tls://HOST:4222`"),
        };
        self.url.split(',').map(str::trim).map(server).collect()
    }

    /// Reads the secrets and certificates.
    fn options(&self, redactor: &mut Redactor) -> Result<ConnectOptions, String> {
        let mut options = ConnectOptions::new();
        if let (Some(user), Some(password)) = (&self.user, &self.password) {
            options = options.user_and_password(user.clone(), password.read(redactor)?);
        }
        if let Some(token) = &self.token {
            options = options.token(token.read(redactor)?);
        }
        if let Some(nkey) = &self.nkey {
            // `nk -gen user -pubout` writes the public key on a second line.
            let text = nkey.read(redactor)?;
            let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
            options = options.nkey(seed.ok_or(format!("{nkey} holds no user's seed, which starts with `SU`"))?.into());
        }
        if let Some(creds) = &self.creds {
            let read = options.credentials(&(creds.read(redactor)? + "\n"));
            options =
                read.map_err(|_| format!("{creds} does not hold a user's JWT and seed, as a `.creds` file does"))?;
        }
        // The library reads these files too, and its errors do not name them.
        if let Some(path) = &self.ca_file {
            tls::roots(Some(path))?;
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let (Some(cert_file), Some(key_file)) = (&self.cert_file, &self.key_file) {
            tls::certificates(cert_file)?;
            read_file(key_file)?;
            options = options.add_client_certificate(cert_file.clone(), key_file.clone()).require_tls(true);
        }
        Ok(options)
    }

    /// Gives the link, and what hides its secrets.
    fn connect(&self, site: &Site) -> Result<(Link, Redactor), SinkError> {
        let mut redactor = Redactor::default();
        let options = self.options(&mut redactor)?.name(format!("cairn {} on {}", site.name, site.host));
        match Link::open(&site.name, &self.servers()?, options, self.timeout.map_or(TIMEOUT, |timeout| timeout.0)) {
            Ok(link) => Ok((link, redactor)),
            Err(why) => {
                let advice = if why.contains("authorization") { "; check the credentials" } else { "" };
                Err(format!("cannot connect to {}: {}{advice}", printable(&self.url), redactor.clean(&why)).into())
            }
        }
    }
}

pub(super) struct NatsSink {
    config: Config,
    site: Site,
    link: Link,
    redactor: Redactor,
    messages: Messages,
}

impl SinkKind for NatsSink {
    type Config = Config;
    const ABOUT: About = About {
        name: "nats",
        text: "Publishes each record to NATS JetStream, as one JSON message. A record is delivered once a stream has \
               acknowledged it. Each has a `Nats-Msg-Id`, so the server drops the repeats of a retry. The sink makes no \
               stream.",
        keys: &[
            Key::required(
                "url",
                "`nats://HOST:4222`, or `tls://` to insist on TLS. Commas separate a cluster's servers.",
            ),
            Key::optional(
                "subject",
                "`\"cairn.{stream}.{host}\"`",
                "`{stream}` and `{host}` stand for each record's own, and each stays one token.",
            ),
            Keys::CA_FILE,
            Keys::CERT_FILE,
            Keys::KEY_FILE,
            Key::optional("user", "none", "The user that `password` is for."),
            Keys::PASSWORD,
            Key::optional("token", "none", "A secret: the server's token."),
            Key::optional("nkey", "none", "A secret: a user's NKey seed."),
            Key::optional("creds", "none", "A secret: a `.creds` file, with a user's JWT and seed."),
            Key::optional("timeout", "`\"10s\"`", "The longest wait for a connection or an acknowledgement."),
        ],
    };

    fn check(config: &Config, _setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        problems.extend(config.servers().err().map(|why| Problem::new(why).under("url")));
        problems.extend(subject::check(config.subject()).err().map(|problem| problem.under("subject")));
        let pairs = [
            [("user", config.user.is_some()), ("password", config.password.is_some())],
            [("cert_file", config.cert_file.is_some()), ("key_file", config.key_file.is_some())],
        ];
        for pair in pairs {
            if let [(given, true), (missing, false)] | [(missing, false), (given, true)] = pair {
                problems.push(Problem::new(format!("`{given}` needs `{missing}`")).under(given));
            }
        }
        let Config { password, token, nkey, creds, .. } = config;
        let logins = [("password", password), ("token", token), ("nkey", nkey), ("creds", creds)];
        let logins: Vec<_> = logins.into_iter().filter_map(|(key, secret)| Some((key, secret.as_ref()?))).collect();
        if let [(first, _), (second, _), ..] = logins[..] {
            problems.push(Problem::new(format!("give `{first}` or `{second}`, but not both")).under(second));
        }
        if config.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            problems.push(Problem::new("`timeout` must be more than zero").under("timeout"));
        }
        let mut outline = Outline::default();
        outline.reads.extend([&config.ca_file, &config.cert_file, &config.key_file].into_iter().flatten().cloned());
        outline.reads.extend(logins.iter().filter_map(|(_, secret)| secret.path()).map(Path::to_owned));
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let (link, redactor) = config.connect(site)?;
        let messages = Messages::new(&config.progress);
        Ok(Box::new(NatsSink { config: config.clone(), site: site.clone(), link, redactor, messages }))
    }
}

impl NatsSink {
    fn failed(&self, why: &str) -> SinkError {
        format!("cannot publish to {}: {}", printable(&self.config.url), self.redactor.clean(why)).into()
    }

    fn settle(&self, id: u128, answer: Answer) -> Result<(), SinkError> {
        match answer {
            Answer::Stored => self.messages.taken(id),
            Answer::TooLarge(why) => self.messages.dropped(id, &format!("too large; {}", self.redactor.clean(&why))),
            Answer::Refused(why) => return Err(self.failed(&format!("the stream says {why}"))),
            Answer::NoStream(subject) => {
                let (url, pattern) = (printable(&self.config.url), subject::pattern(self.config.subject()));
                let advice = format!("make one with: nats stream add CAIRN --subjects '{pattern}'");
                return Err(format!("no JetStream stream at {url} takes the subject `{subject}`; {advice}").into());
            }
        }
        Ok(())
    }

    /// Takes answers until at most `left` are missing. After a refusal it takes them all, so that what was stored is
    /// not sent again, perhaps after the server has forgotten its id.
    fn take_answers(&mut self, left: usize) -> Result<(), SinkError> {
        let mut result = Ok(());
        while self.link.unanswered() > if result.is_ok() { left } else { 0 } {
            match self.link.answer() {
                Ok((id, answer)) => result = result.and(self.settle(id, answer)),
                Err(why) => return result.and(Err(self.failed(&why))),
            }
        }
        result
    }
}

impl Sink for NatsSink {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        // A connection that ended while it had nothing to do is no failure.
        if self.link.unanswered() == 0 && self.link.is_broken() {
            (self.link, self.redactor) = self.config.connect(&self.site)?;
        }
        for message in self.messages.of(batch)? {
            if self.link.unanswered() >= WINDOW {
                self.take_answers(WINDOW / 2)?;
            }
            let subject = subject::fill(self.config.subject(), batch.schema().name(), message.host);
            let answer = self.link.publish(subject, message.id, message.json).map_err(|why| self.failed(&why))?;
            answer.map_or(Ok(()), |answer| self.settle(message.id, answer))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        self.take_answers(0)
    }

    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.flush().map(|()| self.messages.commit())
    }

    fn settled(&self) -> usize {
        self.messages.settled()
    }

    fn notes(&mut self) -> Notes {
        self.messages.notes()
    }
}
