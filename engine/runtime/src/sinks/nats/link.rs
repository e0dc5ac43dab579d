//! One connection to a NATS server, which publishes to JetStream and matches the answers to the messages.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Client, ConnectOptions, Event, HeaderMap, ServerAddr, StatusCode, Subscriber};
use futures_core::Stream;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::sinks::background::Background;

/// JetStream's codes for a message, and for a header, that is larger than the stream allows.
const TOO_LARGE: [u32; 2] = [10054, 10097];
/// How long other answers may still take once the server has complained.
const GRACE: Duration = Duration::from_millis(250);
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// What became of a message.
pub(super) enum Answer {
    /// A stream has it, now or from an earlier try.
    Stored,
    TooLarge(String),
    /// No stream takes this subject.
    NoStream(String),
    /// It may be taken later, as when a full stream has room again.
    Refused(String),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Acknowledgement {
    Error { error: Refusal },
    Stored { stream: String },
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

pub(super) struct Link {
    client: Client,
    inbox: String,
    answers: Subscriber,
    /// The subject of each message that has no answer yet.
    unanswered: HashMap<u128, String>,
    /// The first thing that went wrong with the connection.
    trouble: watch::Receiver<Option<String>>,
    patience: Duration,
    background: Background,
}

impl Link {
    pub(super) fn open(
        sink: &str,
        servers: &[ServerAddr],
        options: ConnectOptions,
        patience: Duration,
    ) -> Result<Link, String> {
        let background = Background::start(sink).map_err(|error| format!("cannot start a thread: {error}"))?;
        let (report, trouble) = watch::channel(None);
        let watch = move |event| {
            let why = match event {
                Event::Disconnected | Event::Closed => Some("the connection was lost".to_owned()),
                Event::ServerError(error) => {
                    Some(format!("the server says {}", error.to_string().replace("nats: ", "")))
                }
                _ => None,
            };
            report.send_modify(|first: &mut Option<String>| *first = first.take().or(why));
            async {}
        };
        // The library must not reconnect by itself, or new messages would overtake those that were lost.
        let connected = Arc::new(AtomicBool::new(false));
        let once = Arc::clone(&connected);
        let options = options
            .reconnect_delay_callback(move |_| if once.load(Ordering::Relaxed) { NEVER } else { Duration::ZERO })
            .ignore_discovered_servers()
            .connection_timeout(patience)
            .event_callback(watch);
        let (client, inbox, answers) = background.wait(async {
            let client = options.connect(servers).await.map_err(|error| error.to_string())?;
            connected.store(true, Ordering::Relaxed);
            let inbox = client.new_inbox();
            let answers = client.subscribe(format!("{inbox}.*")).await.map_err(|error| error.to_string())?;
            Ok::<_, String>((client, inbox, answers))
        })?;
        Ok(Link { client, inbox, answers, unanswered: HashMap::new(), trouble, patience, background })
    }

    pub(super) fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    pub(super) fn is_broken(&self) -> bool {
        self.trouble.borrow().is_some()
    }

    /// Sends a message. There is an answer at once only if it is not fit to send.
    pub(super) fn publish(&mut self, subject: String, id: u128, body: Vec<u8>) -> Result<Option<Answer>, String> {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", format!("{id:032x}"));
        let reply = format!("{}.{id:x}", self.inbox);
        let sending = self.client.publish_with_reply_and_headers(subject.clone(), reply, headers, body.into());
        match self.background.wait(async { timeout(self.patience, sending).await }) {
            Ok(Ok(())) => {
                self.unanswered.insert(id, subject);
                Ok(None)
            }
            Ok(Err(error)) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                let limit = self.client.max_payload();
                Ok(Some(Answer::TooLarge(format!("the server's `max_payload` is {limit} bytes"))))
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the server takes no messages".into()),
        }
    }

    /// Waits for the next answer.
    pub(super) fn answer(&mut self) -> Result<(u128, Answer), String> {
        let Link { answers, unanswered, trouble, patience, background, .. } = self;
        let next = async {
            loop {
                let message = poll_fn(|context| Pin::new(&mut *answers).poll_next(context)).await;
                let message = message.ok_or("the connection was lost")?;
                let id = message.subject.rsplit('.').next().and_then(|id| u128::from_str_radix(id, 16).ok());
                let Some(id) = id.filter(|id| unanswered.contains_key(id)) else { continue };
                let answer = match serde_json::from_slice(&message.payload) {
                    _ if message.status == Some(StatusCode::NO_RESPONDERS) => Answer::NoStream(unanswered[&id].clone()),
                    Ok(Acknowledgement::Stored { stream }) if !stream.is_empty() => Answer::Stored,
                    Ok(Acknowledgement::Error { error }) if TOO_LARGE.contains(&error.err_code) => {
                        Answer::TooLarge(format!("the stream says {}", error.description))
                    }
                    Ok(Acknowledgement::Error { error }) => Answer::Refused(error.description),
                    // Any subscriber may reply, and only a stream's word counts.
                    _ => continue,
                };
                unanswered.remove(&id);
                return Ok((id, answer));
            }
        };
        let broken = async {
            let why = trouble.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
            tokio::time::sleep(GRACE).await;
            why.unwrap_or_else(|| "the connection was lost".into())
        };
        background.wait(async {
            tokio::select! {
                biased;
                answer = next => answer,
                why = broken => Err(why),
                () = tokio::time::sleep(*patience) => Err(format!(
                    "no acknowledgement came within {}; the server hangs, or a subscriber and no stream has the subject",
                    cairn_proto::units::Span(*patience)
                )),
            }
        })
    }
}
