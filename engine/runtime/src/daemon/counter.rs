//! The lines at a daemon's socket that are about jobs: the calls of hooks, and users' questions for the ranger.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, hello::Purpose};
use cairn_spies::jobs::{Call, Desk};
use cairn_spies::plugin::{Sender, Verdict};
use serde::Deserialize;
use tokio::sync::oneshot;

use super::peers::Peers;
use crate::client::read_response;

/// The longest that a question may take.
const PATIENCE: Duration = Duration::from_secs(90);

type Answer = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Errand {
    Call(Call),
    Question { job_question: serde_json::Value },
}

#[derive(Clone)]
pub(super) struct Counter {
    pub desk: Desk,
    ranger: Arc<dyn Fn(wire::UserQuestion) -> Answer + Send + Sync>,
}

impl Counter {
    pub fn new<F>(desk: Desk, ranger: impl Fn(wire::UserQuestion) -> F + Send + Sync + 'static) -> Counter
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        Counter { desk, ranger: Arc::new(move |question| Box::pin(ranger(question))) }
    }

    pub fn of_patrol(desk: Desk, peers: Arc<Peers>) -> Counter {
        Counter::new(desk, move |question| {
            let peers = peers.clone();
            async move {
                let way = peers.way().ok_or("this patrol cannot reach the ranger")?;
                let opened = peers.open(&way, Purpose::Question(question)).await;
                let (_writer, mut reader) = opened.map_err(|error| error.to_string())?;
                read_response(&mut reader).await.map_err(|error| error.to_string())
            }
        })
    }

    /// The line that answers it.
    pub async fn serve(&self, errand: Errand, sender: &Sender) -> String {
        let verdict = match errand {
            Errand::Call(call) => {
                let (reply, verdict) = oneshot::channel();
                self.desk.post(call, sender.clone(), |verdict| _ = reply.send(verdict));
                verdict.await.unwrap_or(Verdict::Off)
            }
            Errand::Question { job_question } => {
                let asked = (self.ranger)(wire::UserQuestion { uid: sender.uid, json: job_question.to_string() });
                match tokio::time::timeout(PATIENCE, asked).await {
                    Ok(Ok(json)) => return format!(r#"{{"status":"taken","answer":{json}}}"#),
                    Ok(Err(why)) => Verdict::Refused { why },
                    Err(_) => {
                        Verdict::Refused { why: format!("the ranger has not answered in {} s", PATIENCE.as_secs()) }
                    }
                }
            }
        };
        serde_json::json!(verdict).to_string()
    }
}
