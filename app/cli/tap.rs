//! `cairn tap`: prints the records of any stream of a running graph.

use std::io::{BufWriter, Write, stderr};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_runtime::client::Tap;
use tokio::signal::unix::{SignalKind, signal};

use super::Global;
use super::remote::Remote;
use crate::show::Printer;

/// How often it looks whether it has been interrupted.
const LOOK: Duration = Duration::from_millis(100);
/// How long it may take to end after that.
const LAST_WRITE: Duration = Duration::from_secs(2);

/// Print the records of a stream as they come
///
/// They are chosen on the hosts that have the stream, so no other record crosses the network.
#[derive(clap::Args)]
pub struct Args {
    /// A spy or stone of the deployed graph
    stream: String,
    /// Only the records about these hosts
    #[arg(long, value_name = "HOSTS")]
    on: Option<String>,
    /// Only the records for which this expression is true
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<Span>,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let tap = self.on.into_iter().fold(Tap::new(self.stream), Tap::on);
        let (client, interrupted) = (self.remote.connect(global)?, interruption(|| ())?);
        let mut subscription = client.subscribe(self.condition.into_iter().fold(tap, Tap::filter))?;
        let began = Instant::now();
        if !subscription.unreachable().is_empty() {
            eprintln!("warning: no records from {} until they can be reached", printable(subscription.unreachable()));
        }
        let (mut printer, mut out) = (Printer::new(global.json), BufWriter::new(std::io::stdout().lock()));
        let mut wanted = self.count.unwrap_or(usize::MAX);
        while wanted > 0 && !interrupted.load(Ordering::Relaxed) {
            let Some(left) = self.lasts.map_or(Some(LOOK), |lasts| lasts.0.checked_sub(began.elapsed())) else { break };
            let Some(delivery) = subscription.next_within(left.min(LOOK)).transpose()? else { break };
            for batch in &delivery.batches {
                let rows = batch.len().min(wanted);
                if rows > 0 {
                    printer.print(&batch.slice(0..rows), &mut out)?;
                }
                wanted -= rows;
            }
            out.flush()?;
            if delivery.missed > 0 && wanted > 0 {
                _ = writeln!(stderr(), "warning: missed {} records, because this tap was too slow", delivery.missed);
            }
        }
        subscription.ended().inspect(|why| _ = writeln!(stderr(), "{}", printable(why)));
        Ok(ExitCode::SUCCESS)
    }
}

/// Set at Ctrl-C or SIGTERM, so that the hosts can be told to stop sending. A command that is stuck just exits.
pub fn interruption(before_exit: fn()) -> anyhow::Result<Arc<AtomicBool>> {
    let (flag, runtime) =
        (Arc::new(AtomicBool::new(false)), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let interrupted = flag.clone();
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    std::thread::spawn(move || {
        runtime.block_on(async { tokio::select!(_ = interrupt.recv() => {}, _ = terminate.recv() => {}) });
        flag.store(true, Ordering::Relaxed);
        std::thread::sleep(LAST_WRITE);
        before_exit();
        std::process::exit(1);
    });
    Ok(interrupted)
}
