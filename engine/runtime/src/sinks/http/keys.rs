//! The keys that every sink with a URL has, and their check.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cairn_core::sink::Outline;
use cairn_proto::kind::{Key, Problem, Problems};
use cairn_proto::units::Span;
use ureq::http::{HeaderName, HeaderValue, Uri};

use crate::sinks::secret::{Secret, Text};

/// The common keys. `config!` puts them in a sink's own struct, since a config cannot use serde's `flatten`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Keys {
    pub url: Text,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub headers: BTreeMap<String, Text>,
    pub timeout: Option<Span>,
}

/// Declares a config struct with the common keys before its own, and a method `http()` that gives them as [`Keys`].
macro_rules! config {
    ($vis:vis struct $name:ident { $($(#[$meta:meta])* $key:ident: $type:ty),* $(,)? }) => {
        #[derive(Clone, serde::Deserialize)]
        $vis struct $name {
            url: $crate::sinks::secret::Text,
            ca_file: Option<std::path::PathBuf>,
            cert_file: Option<std::path::PathBuf>,
            key_file: Option<std::path::PathBuf>,
            user: Option<String>,
            password: Option<$crate::sinks::secret::Secret>,
            token: Option<$crate::sinks::secret::Secret>,
            #[serde(default)]
            headers: std::collections::BTreeMap<String, $crate::sinks::secret::Text>,
            timeout: Option<cairn_proto::units::Span>,
            $($(#[$meta])* $key: $type),*
        }

        impl $name {
            fn http(&self) -> $crate::sinks::http::Keys {
                let $name { url, ca_file, cert_file, key_file, user, password, token, headers, timeout, .. } =
                    self.clone();
                $crate::sinks::http::Keys { url, ca_file, cert_file, key_file, user, password, token, headers, timeout }
            }
        }
    };
}
pub(crate) use config;

/// The reference entries, but for `url`, which each sink describes itself.
#[allow(missing_docs)]
impl Keys {
    pub const CA_FILE: Key =
        Key::optional("ca_file", "the system's", "A PEM file of the only authorities to trust for the server.");
    pub const CERT_FILE: Key = Key::optional("cert_file", "none", "A PEM file of the client's certificate chain.");
    pub const KEY_FILE: Key = Key::optional("key_file", "none", "A PEM file of the key for `cert_file`.");
    pub const USER: Key = Key::optional("user", "none", "The user for basic authentication.");
    pub const PASSWORD: Key =
        Key::optional("password", "none", "A secret: `{ file = \"PATH\" }` or `{ env = \"CAIRN_SECRET_NAME\" }`.");
    pub const TOKEN: Key = Key::optional("token", "none", "A secret, sent as `Authorization: Bearer`.");
    pub const HEADERS: Key = Key::optional("headers", "none", "A table of more headers, each a string or a secret.");
    pub const TIMEOUT: Key = Key::optional("timeout", "`\"30s\"`", "The longest that one request may take.");
}

impl Keys {
    /// A URL and nothing else.
    pub fn new(url: impl Into<String>) -> Keys {
        Keys {
            url: Text::Plain(url.into()),
            ca_file: None,
            cert_file: None,
            key_file: None,
            user: None,
            password: None,
            token: None,
            headers: BTreeMap::new(),
            timeout: None,
        }
    }

    /// Adds what is wrong to `problems`, and gives an outline with the files that the keys name.
    pub fn check(&self, problems: &mut Problems) -> Outline {
        let mut refuse = |key: &str, why: &str| problems.push(Problem::new(why).under(key));
        let files = [("ca_file", &self.ca_file), ("cert_file", &self.cert_file), ("key_file", &self.key_file)];
        if let Text::Plain(url) = &self.url {
            match parse_url(url) {
                _ if holds_secret(url) => refuse(
                    "url",
                    "a URL in a graph file cannot hold a user, password or token; use the keys for those, or keep \
                     the whole URL in a secret: `url = { file = \"PATH\" }`",
                ),
                Err(why) => refuse("url", why),
                Ok(uri) if uri.scheme_str() == Some("https") => {}
                Ok(_) => (files.iter().filter(|(_, path)| path.is_some()))
                    .for_each(|(key, _)| refuse(key, "this is for TLS, and the URL does not start with `https://`")),
            }
        }
        match (&self.cert_file, &self.key_file) {
            (Some(_), None) => refuse("cert_file", "`cert_file` needs `key_file`"),
            (None, Some(_)) => refuse("key_file", "`key_file` needs `cert_file`"),
            _ => {}
        }
        match (&self.user, &self.password, &self.token) {
            (None, Some(_), _) => refuse("password", "`password` needs `user`"),
            (Some(_), _, Some(_)) => refuse("token", "give `user` and `password`, or `token`, but not both"),
            (Some(user), ..) if user.contains(':') => refuse("user", "a user's name cannot hold a colon"),
            _ => {}
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            refuse("timeout", "`timeout` must be more than zero");
        }
        for (name, value) in &self.headers {
            problems.extend(self.header_flaw(name, value).map(|why| Problem::new(why).under(name).under("headers")));
        }
        let secrets = [&self.password, &self.token].into_iter().flatten().filter_map(Secret::path);
        let texts = self.headers.values().chain([&self.url]).filter_map(Text::path);
        let mut outline = Outline::default();
        outline.reads.extend(files.into_iter().filter_map(|(_, path)| path.clone()));
        outline.reads.extend(secrets.chain(texts).map(Path::to_owned));
        outline
    }

    fn header_flaw(&self, name: &str, value: &Text) -> Option<&'static str> {
        let Ok(name) = HeaderName::try_from(name) else { return Some("this is not the name of a header") };
        match (name.as_str(), value) {
            ("content-length" | "content-encoding" | "transfer-encoding", _) => Some("the sink sets this header"),
            ("authorization", _) if self.user.is_some() || self.token.is_some() => {
                Some("`user` or `token` sets this header already")
            }
            (name, Text::Plain(_)) if names_secret(name) => {
                Some("this header holds a secret, which cannot stand in a graph file; write `{ file = \"PATH\" }`")
            }
            (_, Text::Plain(text)) if HeaderValue::try_from(text).is_err() => {
                Some("a header cannot hold a control character")
            }
            _ => None,
        }
    }
}

/// No error quotes the URL.
pub(super) fn parse_url(url: &str) -> Result<Uri, &'static str> {
    let uri: Uri = url.parse().map_err(|_| "this is not a URL such as `https://HOST:PORT/PATH`")?;
    let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err("the URL must start with `http://` or `https://`");
    };
    if authority.host().is_empty() {
        return Err("the URL has no host");
    }
    if authority.port_u16().is_none() && !authority.as_str().ends_with(authority.host()) {
        return Err("the URL's port is not a number up to 65535");
    }
    Ok(uri)
}

/// Whether a key, header or query parameter of this name is likely to hold a secret.
pub fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = ["authorization", "cookie", "credential", "passw", "secret", "signature", "token"];
    words.iter().any(|word| name.contains(word))
        || ["apikey", "api_key", "-key"].iter().any(|end| name.ends_with(end))
        || ["auth", "authkey", "p", "pass", "pwd", "sig"].contains(&name.as_str())
}

/// Whether a URL of any scheme has a user, a password or a token in it.
pub fn holds_secret(url: &str) -> bool {
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let place = place.split_once("://").map_or(place, |(_, rest)| rest);
    let mut names = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
    // A password may hold a `/` or a `#`, and then what looks like the port is not a number.
    let authority = place.split('/').next().unwrap_or_default();
    let odd_port =
        authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.ends_with(']'));
    authority.contains('@') || (odd_port && url.contains('@')) || names.any(|name| name == "key" || names_secret(name))
}
