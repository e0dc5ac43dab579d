//! Clients' requests: who may make which, and what each one calls.

use cairn_proto::wire::{self, request::What, response};
use serde::Serialize;

use super::Ranger;
use crate::client::Deployed;
use crate::daemon::is_blank;
use crate::jobs::Question;
use crate::transport::{Reader, Writer};
use crate::trust::Role;

const PART_BYTES: usize = 1 << 20;
const MAX_USER_BYTES: usize = 64;

fn json(result: Result<impl Serialize, String>) -> Result<String, String> {
    serde_json::to_string(&result?).map_err(|error| error.to_string())
}

fn changes_something(what: &What) -> bool {
    match what {
        What::Deploy(deploy) => !deploy.dry_run,
        What::Rollback(_) | What::Switch(_) | What::Zoom(_) | What::Silence(_) | What::Forget(_) => true,
        What::Revoke(_) => true,
        What::Examine(_) => false,
        What::Jobs(json) => matches!(serde_json::from_str(json), Ok(Question::Zoom { .. })),
        What::Subscribe(_) | What::Status(_) | What::Log(_) | What::Graph(_) | What::Spies(_) | What::Read(_) => false,
    }
}

pub(super) fn respond(result: Result<String, String>, writer: &mut Writer) {
    match result {
        Err(why) => writer.put(&wire::Response { what: Some(response::What::Error(why)), more: false }),
        Ok(json) => {
            let mut rest = json.as_str();
            while !rest.is_empty() {
                let part;
                (part, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
                writer.put(&wire::Response { what: Some(response::What::Json(part.into())), more: !rest.is_empty() });
            }
        }
    }
}

impl Ranger {
    pub(super) async fn answer(&self, request: wire::Request, mut writer: Writer, reader: Reader) {
        let (peer, ip) = (reader.connection().peer(), reader.connection().remote().ip());
        let user = &request.user[..request.user.floor_char_boundary(MAX_USER_BYTES)];
        let (role, who) = match self.passes.role_of(&request.pass).filter(|_| peer.role == Role::Ranger) {
            Some(role) => (role, format!("{role} ({user})")),
            None => (peer.role, format!("{peer} ({user}{}{ip})", if user.is_empty() { "" } else { "@" })),
        };
        let mut subscription = None;
        let result = match request.what {
            None => Err("the ranger does not know this request; it may be of an older version".into()),
            Some(what) if role != Role::Admin && (role != Role::Viewer || changes_something(&what)) => {
                tracing::warn!("refused a request by {}", cairn_proto::text::printable(&who));
                let needed = if changes_something(&what) { "the admin" } else { "the viewer or admin" };
                Err(format!("a credential of the {role} role may not do this; it takes {needed} role"))
            }
            Some(What::Deploy(deploy)) if is_blank(&deploy.text) => {
                Err("the graph file is empty; to stop everything, deploy one that says only `version = 1`".into())
            }
            Some(What::Deploy(deploy)) => json(self.deploy(&who, deploy).await),
            Some(What::Rollback(_)) => json(self.rollback(&who).await),
            Some(What::Switch(switch)) => json(self.switch(&who, switch).await),
            Some(What::Zoom(zoom)) => json(self.zoom(&who, zoom).await),
            Some(What::Silence(silence)) => json(self.silence(&who, silence).await),
            Some(What::Forget(hosts)) => json(self.forget(&who, &hosts).await),
            Some(What::Revoke(revoke)) => json(self.revoke(&who, reader.connection().serial(), revoke).await),
            Some(What::Examine(_)) => json(Ok(self.examine().await)),
            Some(What::Status(_)) => json(Ok(self.status().await)),
            Some(What::Spies(hosts)) => json(self.spies(&hosts).await),
            Some(What::Read(reading)) => {
                _ = writer.send(&wire::Response::default()).await;
                return self.serve_reading(reading, writer, reader).await;
            }
            Some(What::Jobs(question)) => match serde_json::from_str(&question) {
                Ok(question) => json(self.answer_about_jobs(&who, question, None).await),
                Err(error) => Err(format!("the ranger cannot read the question: {error}")),
            },
            Some(What::Log(_)) => json(Ok(self.archive.entries())),
            Some(What::Graph(_)) => {
                let canary = self.archive.state().canary.as_ref().and_then(|canary| self.archive.text(canary.epoch));
                let deployed = self.find(|graph| Ok(graph.text.to_string()));
                json(deployed.map(|(plan, text)| Deployed { graph: plan.epoch.number(), text, canary }))
            }
            Some(What::Subscribe(tap)) => json(self.subscribe(tap).await.map(|(id, unreachable)| {
                subscription = Some(id);
                serde_json::json!({ "unreachable": unreachable })
            })),
        };
        respond(result, &mut writer);
        match subscription {
            Some(id) => {
                _ = writer.flush().await;
                self.serve_subscriber(id, writer, reader).await;
            }
            None => _ = writer.finish().await,
        }
    }
}
