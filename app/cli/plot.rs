//! `cairn plot`: history as lines or a heat map.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cairn_proto::Time;
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_runtime::sinks::secret::{Secret, Text};
use cairn_runtime::sinks::{http, metrics};
use clap::value_parser;

use super::Global;
use super::range::{Range, now};
use super::remote::{Remote, warn_of};
use crate::plot::{self, Format, Screen, Style};
use crate::series::{Grid, MAX_STEPS, Prometheus, Request, Source};

const DEFAULT_SPAN: Duration = Duration::from_secs(3600);
const DEFAULT_PIXELS: u32 = 1200;
/// The steps of `--json`.
const DEFAULT_STEPS: usize = 300;

/// Draw history: a line for each host, or a heat map of hosts and time
///
/// A counter is drawn as its rate. With no range it draws the table's last hour.
/// For example: cairn plot net rx_bytes tx_bytes --where interface=eth0 --last 6h --out net.png
#[derive(clap::Args)]
pub struct Args {
    /// A stream that a `store` keeps; `cairn query --tables` lists them
    table: String,
    /// Its fields to draw
    #[arg(required = true, value_name = "FIELD")]
    fields: Vec<String>,
    #[command(flatten)]
    range: Range,
    /// Only the series with this value of a key. Repeat it for more keys, or for more values of one
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = condition)]
    conditions: Vec<(String, String)>,
    /// Draw a counter's total, and not its rate
    #[arg(long)]
    raw: bool,
    /// Draw a row for each host and key, coloured by each step's mean
    #[arg(long)]
    heatmap: bool,
    /// Colour the heat map by each step's maximum
    #[arg(long, requires = "heatmap")]
    peak: bool,
    /// Write a .png or .svg file [default: draw on the terminal]
    #[arg(long, short, value_name = "FILE", value_parser = picture_file)]
    out: Option<(PathBuf, Format)>,
    /// In pixels, or in columns on the terminal [default: 1200, or the terminal's]
    #[arg(long, value_parser = value_parser!(u32).range(30..=8000))]
    width: Option<u32>,
    /// In pixels, or in lines on the terminal [default: what the plot needs]
    #[arg(long, value_parser = value_parser!(u32).range(10..=8000))]
    height: Option<u32>,
    /// The most steps to cut the range into [default: what the width can show, or 300 with --json]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_STEPS as i64))]
    steps: Option<u32>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading from a Prometheus-compatible server")]
struct Server {
    /// Read what `remote_write` has sent to this server. The URL is the part before /api/v1/
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// The `prefix` of that sink [default: cairn_]
    #[arg(long, requires = "prometheus")]
    prefix: Option<String>,
    /// A file with a bearer token
    #[arg(long, value_name = "FILE", requires = "prometheus", conflicts_with = "user")]
    token_file: Option<PathBuf>,
    /// The user for basic authentication
    #[arg(long, requires = "prometheus")]
    user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// A PEM file of the only authorities to trust for the server [default: the system's]
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    ca_file: Option<PathBuf>,
    /// A PEM file of the certificate chain to show the server
    #[arg(long, value_name = "FILE", requires_all = ["prometheus", "key_file"])]
    cert_file: Option<PathBuf>,
    /// A PEM file of that certificate's key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// The tenant to read
    #[arg(long, value_name = "NAME", requires = "prometheus")]
    tenant: Option<String>,
    /// The header that carries it. Thanos reads THANOS-TENANT
    #[arg(long, value_name = "NAME", requires = "tenant", default_value = "X-Scope-OrgID")]
    tenant_header: String,
    /// The longest that one request may take [default: 30s]
    #[arg(long, value_name = "TIME", requires = "prometheus")]
    timeout: Option<Span>,
}

fn condition(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value)) {
        Some(("host", _)) => Err("choose hosts with --on"),
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it like interface=eth0"),
    }
}

pub(super) fn picture_file(text: &str) -> Result<(PathBuf, Format), &'static str> {
    match text.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("png") => Ok((text.into(), Format::Png)),
        Some("svg") => Ok((text.into(), Format::Svg)),
        _ => Err("the name must end in .png or .svg"),
    }
}

impl Server {
    fn connect(self) -> Result<Option<Prometheus>> {
        let Some(url) = self.prometheus else { return Ok(None) };
        ensure!(
            !http::holds_secret(&url),
            "other users can see a command's arguments, so the URL cannot hold a password or token; use \
             --password-file or --token-file"
        );
        let keys = http::Keys {
            ca_file: self.ca_file,
            cert_file: self.cert_file,
            key_file: self.key_file,
            user: self.user,
            password: self.password_file.map(Secret::File),
            token: self.token_file.map(Secret::File),
            headers: self.tenant.map(|tenant| (self.tenant_header, Text::Plain(tenant))).into_iter().collect(),
            timeout: self.timeout,
            ..http::Keys::new(url)
        };
        let mut problems = Vec::new();
        keys.check(&mut problems);
        if let Some(problem) = problems.first() {
            bail!("cannot use --prometheus: {}", printable(&problem.to_string()));
        }
        Prometheus::new(&keys, self.prefix.as_deref().unwrap_or(metrics::PREFIX)).map(Some)
    }
}

fn screen(width: Option<u32>, height: Option<u32>) -> Screen {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let size = terminal_size::terminal_size_of(io::stdout()).map_or((100, 30), |(width, height)| (width.0, height.0));
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    let plain = variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|term| term == "dumb");
    Screen {
        width: width.unwrap_or(size.0.into()) as usize,
        height: height.unwrap_or(size.1.into()) as usize,
        colour: io::stdout().is_terminal() && !plain,
        true_colour: variable("COLORTERM").is_some_and(|depth| depth == "truecolor" || depth == "24bit"),
        unicode: locale.is_none_or(|locale| locale.to_lowercase().contains("utf")),
    }
}

impl Args {
    pub fn run(self, global: &Global) -> Result<ExitCode> {
        let source: Box<dyn Source> = match self.server.connect()? {
            Some(server) => Box::new(server),
            None => Box::new(self.remote.history(global)?),
        };
        let selection = self.range.selection(&self.table, &self.remote, global)?;
        let (from, to) = match (selection.from, selection.to) {
            (Time::MIN, Time::MAX) => {
                source.extent(&self.table).map_or((now() - DEFAULT_SPAN, now()), |(first, last)| {
                    (first.max(last - DEFAULT_SPAN), last + Duration::from_millis(1))
                })
            }
            (Time::MIN, to) => (to - DEFAULT_SPAN, to),
            (from, Time::MAX) => (from, now()),
            range => range,
        };
        let style = if self.heatmap { Style::Heatmap { peak: self.peak } } else { Style::Lines };
        let (screen, pixels) = (screen(self.width, self.height), self.width.unwrap_or(DEFAULT_PIXELS));
        let steps = self.steps.map(|steps| steps as usize).unwrap_or(match (&self.out, style) {
            (Some(_), Style::Lines) => pixels as usize / 2,
            (Some(_), _) => pixels as usize / 4,
            (None, _) if global.json => DEFAULT_STEPS,
            (None, _) => screen.steps(style).min(MAX_STEPS),
        });
        let (mut fields, mut keys) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for field in self.fields {
            fields.extend((!fields.contains(&field)).then_some(field));
        }
        self.conditions.into_iter().for_each(|(key, value)| keys.entry(key).or_default().push(value));
        let grid = Grid::new(from, to, steps)?;
        let request =
            Request { table: self.table, fields, hosts: selection.hosts, keys, grid, raw: self.raw, of: None };
        let chart = source.chart(&request)?;
        warn_of(&chart.warnings);

        let out = &mut BufWriter::new(io::stdout().lock());
        if global.json {
            serde_json::to_writer(&mut *out, &chart).map_err(io::Error::from)?;
            writeln!(out)?;
        }
        if self.out.is_some() || !global.json {
            ensure!(!chart.series.is_empty(), "{}", printable(&nothing(&request, &*source)));
            for field in request.fields.iter().filter(|field| chart.series.iter().all(|it| it.field != **field)) {
                warn_of(&[format!("`{field}` has no values in this range")]);
            }
        }
        if let Some((path, format)) = self.out {
            let picture = plot::picture(&chart, style, format, pixels, self.height)?;
            std::fs::write(&path, picture).with_context(|| format!("cannot write {}", path.display()))?;
        } else if !global.json {
            plot::terminal(&chart, style, screen).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Says what was looked for, and where there is data.
fn nothing(request: &Request, source: &dyn Source) -> String {
    let Request { table, fields, hosts, keys, grid, .. } = request;
    let mut text = format!("`{table}` has no values of `{}`", fields.join("` or `"));
    text.extend(hosts.iter().map(|hosts| format!(" on {hosts}")));
    text.extend(keys.iter().map(|(key, values)| format!(" where {key} is `{}`", values.join("` or `"))));
    let extent = source.extent(table).map(|(first, last)| format!("; the table has records from {first} to {last}"));
    format!("{text} from {} to {}{}", grid.from, grid.to(), extent.unwrap_or_default())
}
