//! A small blocking HTTP client for one URL. It uses no proxy and follows no redirect, so credentials reach only the
//! host that the graph names.

mod keys;
mod packing;
mod retry;
pub mod tls;

use std::io::Read;
use std::time::Duration;

use base64::Engine;
pub(crate) use keys::config;
pub use keys::{Keys, holds_secret, names_secret};
pub use packing::{gzip, takes_gzip};
use ureq::Agent;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request};

use super::secret::{Redactor, Text};

/// The default of the key `timeout`.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// The rest of a longer answer to a POST is not read.
const MAX_REPLY_BYTES: u64 = 8 << 20;

/// Sends requests to one URL, and keeps its connection open between them.
pub struct Client {
    agent: Agent,
    /// The URL without its query.
    base: String,
    query: String,
    /// What errors call the server.
    place: String,
    headers: HeaderMap,
    redactor: Redactor,
}

/// A server's answer, whatever its status.
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// It may echo a secret, so show only `reason`, or what [`Client::clean`] gives.
    pub body: Vec<u8>,
    /// The status and the start of the body, as one line that is safe to show.
    pub reason: String,
}

impl Client {
    /// Reads the secrets and certificates. It sends nothing.
    pub fn new(keys: &Keys) -> Result<Client, String> {
        Client::with_scheme(keys, "Bearer")
    }

    /// The same, with another word before the token.
    pub fn with_scheme(keys: &Keys, scheme: &str) -> Result<Client, String> {
        let mut redactor = Redactor::default();
        let url = keys.url.read(&mut redactor)?;
        let url = url.trim().split('#').next().unwrap_or_default();
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let place = match &keys.url {
            Text::Plain(_) if holds_secret(url) => "the server".into(),
            Text::Plain(_) => cairn_proto::text::printable(base).into(),
            Text::Secret(secret) => format!("the URL in {secret}"),
        };
        let uri = keys::parse_url(url).map_err(|why| format!("{place}: {why}"))?;
        if let Some((login, _)) = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
            redactor.hide(login.split_once(':').map_or(login, |(_, password)| password));
            redactor.hide(&base64::prelude::BASE64_STANDARD.encode(login));
        }
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.filter(|(name, _)| names_secret(name)).for_each(|(_, value)| redactor.hide(value));

        let mut headers = HeaderMap::new();
        let value = |key: &str, text: String| {
            let mut value = HeaderValue::try_from(text).map_err(|_| format!("`{key}` holds a control character"))?;
            value.set_sensitive(true);
            Ok::<_, String>(value)
        };
        for (name, text) in &keys.headers {
            let header = HeaderName::try_from(name).map_err(|error| error.to_string())?;
            headers.insert(header, value(name, text.read(&mut redactor)?)?);
        }
        if let Some(token) = &keys.token {
            headers.insert(AUTHORIZATION, value("token", format!("{scheme} {}", token.read(&mut redactor)?.trim()))?);
        }
        if let Some(user) = &keys.user {
            let password = keys.password.as_ref().map(|secret| secret.read(&mut redactor)).transpose()?;
            let login = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()));
            redactor.hide(&login);
            headers.insert(AUTHORIZATION, value("user", format!("Basic {login}"))?);
        }

        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .user_agent(format!("cairn/{}", crate::VERSION))
            .timeout_global(Some(keys.timeout.map_or(TIMEOUT, |timeout| timeout.0)));
        if uri.scheme_str() == Some("https") {
            config = config.tls_config(tls::config(keys)?);
        } else if keys.ca_file.is_some() || keys.cert_file.is_some() {
            return Err(format!("there are files for TLS, and {place} does not start with `https://`"));
        }
        Ok(Client { agent: config.build().into(), base: base.into(), query: query.into(), place, headers, redactor })
    }

    /// Posts `body`. `path` and `query` are added to the URL's own, and the user's headers win over `headers`.
    pub fn post(
        &self,
        path: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply, String> {
        let response = self.agent.run(self.request(Method::POST, path, query, headers, body)?);
        self.reply(response, MAX_REPLY_BYTES)
    }

    /// Gets a page, which is an error if it has more than `most` bytes.
    pub fn get(&self, path: &str, query: &[(&str, &str)], most: u64) -> Result<Reply, String> {
        let response = self.agent.run(self.request(Method::GET, path, query, &[], ())?);
        let reply = self.reply(response, most.saturating_add(1))?;
        if reply.body.len() as u64 > most {
            return Err(format!("{} answered with more than {most} bytes", self.place));
        }
        Ok(reply)
    }

    /// Sorts the answer to a write. `Ok(true)`: it was taken. `Ok(false)`: its content was refused, and would be
    /// again. An error: the server or the sink's keys are at fault, so the records must wait.
    pub fn taken(&self, reply: &Reply) -> Result<bool, String> {
        let advice = match reply.status {
            200..=299 => return Ok(true),
            300..=399 => "; redirects are not followed, so set `url` to the final address",
            401 | 403 | 407 => "; check the credentials",
            404 if reply.reason.contains("database not found") => "; check `database`",
            404 | 405 | 415 => "; check `url`",
            // How VictoriaMetrics says 404.
            400 if reply.reason.contains("unsupported path requested") => "; check the path in `url`",
            408 | 429 => "",
            // How servers in Go and nginx answer a client that does not speak TLS.
            400 if reply.reason.contains("to an HTTPS server") || reply.reason.contains("to HTTPS port") => {
                "; start `url` with https://"
            }
            400..=499 => return Ok(false),
            _ => "",
        };
        Err(format!("{} answered {}{advice}", self.place, reply.reason))
    }

    /// Makes a server's words safe to show.
    pub fn clean(&self, text: &str) -> String {
        self.redactor.clean(text)
    }

    fn request<B>(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
        body: B,
    ) -> Result<Request<B>, String> {
        let base = if path.is_empty() { &self.base } else { self.base.trim_end_matches('/') };
        let added = query.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let query: Vec<String> = added.chain((!self.query.is_empty()).then(|| self.query.clone())).collect();
        let mark = if query.is_empty() { "" } else { "?" };
        let mut request = Request::builder().method(method).uri(format!("{base}{path}{mark}{}", query.join("&")));
        for (name, value) in headers.iter().filter(|(name, _)| !self.headers.contains_key(*name)) {
            request = request.header(*name, *value);
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        request.body(body).map_err(|error| format!("cannot make a request for {}: {error}", self.place))
    }

    fn reply(
        &self,
        response: Result<ureq::http::Response<ureq::Body>, ureq::Error>,
        most: u64,
    ) -> Result<Reply, String> {
        let failed = |why: String| {
            format!(
                "no answer from {}: {}",
                self.place,
                self.clean(&why.trim_start_matches("io: ").replace("timeout: global", "its `timeout` has passed"))
            )
        };
        let response = response.map_err(|error| failed(error.to_string()))?;
        let (status, mut body) = (response.status(), Vec::new());
        let read = response.into_body().into_reader().take(most).read_to_end(&mut body);
        read.map_err(|error| failed(error.to_string()))?;
        let said = self.clean(&String::from_utf8_lossy(&body[..body.len().min(4096)]));
        let reason = if said.is_empty() { status.to_string() } else { format!("{status}: {said}") };
        Ok(Reply { status: status.as_u16(), body, reason })
    }
}

/// Escapes text for the query of a URL.
pub fn encode(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes().map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}
