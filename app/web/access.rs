//! Who may look, and who may change something.
//!
//! A token counts only in the `Authorization` header. There is no cookie, so a browser adds nothing to a request that
//! another site's page makes, and it lets such a page set that header only if the server agrees, which this one never does.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use cairn_runtime::client::Inside;
use cairn_runtime::trust::Role;
use ring::digest::{SHA256, digest};

use super::reply::Failure;
use super::server::Peer;

const SHORTEST_TOKEN: usize = 20;

pub struct Tokens {
    pub admin: String,
    pub viewer: String,
}

/// Whoever has made a request.
#[derive(Clone)]
pub struct Caller {
    pub role: Role,
    /// For the ranger's log.
    pub name: String,
}

impl Tokens {
    /// A ranger keeps its tokens, which programs and bookmarks hold. `cairn run` has new ones each time, because another
    /// user may take its port when it ends, and be sent the old ones by a page that is still open.
    pub fn open(inside: &Inside) -> Result<Tokens> {
        let token = |name: &str| {
            let path = inside.home.join(format!("web-{name}.token"));
            if inside.is_alone {
                _ = fs::remove_file(&path);
            }
            read_or_make(&path).with_context(|| format!("cannot use {}", path.display()))
        };
        let tokens = Tokens { admin: token("admin")?, viewer: token("viewer")? };
        ensure!(
            tokens.admin != tokens.viewer,
            "the admin and the viewers have the same token; delete one of the files"
        );
        Ok(tokens)
    }

    /// For a server that keeps nothing.
    pub fn fresh() -> Result<Tokens> {
        Ok(Tokens { admin: random()?, viewer: random()? })
    }

    /// Compares digests, so that the time taken says nothing about a token.
    fn role_of(&self, shown: &str) -> Option<Role> {
        let is_shown =
            |token: &str| digest(&SHA256, token.as_bytes()).as_ref() == digest(&SHA256, shown.as_bytes()).as_ref();
        [(Role::Admin, &self.admin), (Role::Viewer, &self.viewer)].into_iter().find(|it| is_shown(it.1)).map(|it| it.0)
    }
}

fn read_or_make(path: &Path) -> Result<String> {
    let token = match fs::read(path) {
        Ok(bytes) => cairn_proto::text::decode(&bytes).map_err(anyhow::Error::msg)?.trim().to_owned(),
        Err(error) if error.kind() == ErrorKind::NotFound => return make(path),
        Err(error) => return Err(error.into()),
    };
    ensure!(
        token.len() >= SHORTEST_TOKEN
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
        "a token is one line of {SHORTEST_TOKEN} or more letters, digits, `-` and `_`; delete the file to get a new one"
    );
    Ok(token)
}

fn random() -> Result<String> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| anyhow!("the system gives no random numbers"))?.expose();
    Ok(format!("{:032x}", u128::from_le_bytes(random)))
}

fn make(path: &Path) -> Result<String> {
    let (token, draft) = (random()?, path.with_added_extension("new"));
    _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    writeln!(file, "{token}").and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path))?;
    Ok(token)
}

/// Lets a request with a token pass, as its [`Caller`].
pub async fn admit(
    State(tokens): State<Arc<Tokens>>,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let shown = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let shown = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let refuse = |why: &str| Failure(StatusCode::UNAUTHORIZED, why.into());
    let shown = shown.ok_or_else(|| refuse("this needs the header `Authorization: Bearer TOKEN`"))?;
    let role =
        tokens.role_of(shown).ok_or_else(|| refuse("the token is wrong; the daemon prints its own as it starts"))?;
    peer.has_shown_token.store(true, Ordering::Relaxed);
    request.extensions_mut().insert(Caller { role, name: format!("web@{}", peer.ip) });
    Ok(next.run(request).await)
}

/// The ranger would refuse a viewer too. This gives that refusal its status.
pub async fn only_admins(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if caller.role != Role::Admin {
        return Err(Failure(
            StatusCode::FORBIDDEN,
            "a viewer cannot change anything; this takes the admin's token".into(),
        ));
    }
    Ok(next.run(request).await)
}
