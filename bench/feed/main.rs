//! Sends simulated counters, like those of the `sequence` spy, to a database on loopback. Each host keeps one connection.
//!
//! `feed-bench put|remote-write PORT HOSTS SECONDS SECONDS_A_MESSAGE`

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::encoding::{bytes, double, int64, string};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FIELDS: usize = 200;

struct Host {
    name: String,
    starts: Vec<u64>,
    link: Option<BufReader<TcpStream>>,
}

impl Host {
    fn value(&self, field: usize, step: u64) -> u64 {
        self.starts[field] + (step << 10) + fastrand::u64(..1024)
    }

    fn put(&self, first: u64, steps: Range<u64>) -> Result<Vec<u8>> {
        let mut lines = Vec::new();
        for (step, field) in steps.flat_map(|step| (0..FIELDS).map(move |field| (step, field))) {
            writeln!(lines, "put simulated.v{field} {} {} host={}", first + step, self.value(field, step), self.name)?;
        }
        Ok(lines)
    }

    /// A `WriteRequest` of Prometheus's remote write 1.0, in an HTTP request.
    fn remote_write(&self, first: u64, steps: Range<u64>) -> Result<Vec<u8>> {
        let mut request = Vec::new();
        for field in 0..FIELDS {
            let mut series = Vec::new();
            for (name, value) in [("__name__", &format!("simulated_v{field}")), ("host", &self.name)] {
                let mut label = Vec::new();
                string::encode(1, &name.into(), &mut label);
                string::encode(2, value, &mut label);
                bytes::encode(1, &label, &mut series);
            }
            for step in steps.clone() {
                let mut sample = Vec::new();
                double::encode(1, &(self.value(field, step) as f64), &mut sample);
                int64::encode(2, &((first + step).cast_signed() * 1000), &mut sample);
                bytes::encode(2, &sample, &mut series);
            }
            bytes::encode(1, &series, &mut request);
        }
        let body = snap::raw::Encoder::new().compress_vec(&request)?;
        let head = format!(
            "POST /api/v1/write HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: snappy\r\n\
             Content-Type: application/x-protobuf\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        Ok([head.as_bytes(), &body].concat())
    }

    /// Connects at its first message, since an HTTP server hangs up on a client that says nothing for some seconds.
    fn send(&mut self, port: u16, message: &[u8]) -> Result<()> {
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)),
        };
        Ok(link.get_mut().write_all(message)?)
    }

    fn read_receipt(&mut self) -> Result<()> {
        let lines = self
            .link
            .as_mut()
            .ok_or("nothing was sent")?
            .lines()
            .map_while(|line| line.ok().filter(|line| !line.is_empty()));
        match lines.collect::<Vec<_>>() {
            head if head.first().is_some_and(|status| status.starts_with("HTTP/1.1 204")) => Ok(()),
            head => Err(format!("the server answered {head:?}").into()),
        }
    }
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [protocol, port, hosts, seconds, each] = &args[..] else {
        return Err("usage: feed-bench put|remote-write PORT HOSTS SECONDS SECONDS_A_MESSAGE".into());
    };
    let (port, seconds, each): (u16, u64, u64) = (port.parse()?, seconds.parse()?, each.parse()?);
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let host = |number: u64| {
        let starts = (0..FIELDS).map(|_| fastrand::u32(..).into()).collect();
        Host { name: format!("sim{number:05}"), starts, link: None }
    };
    let mut hosts: Vec<Host> = (1..=hosts.parse()?).map(host).collect();
    let first = UNIX_EPOCH.elapsed()?.as_secs() + 1;
    // As with a bridge's `flush`, the hosts' messages are spread over the seconds of their interval.
    let mut sent = vec![0; hosts.len()];
    for step in 1..=seconds {
        let due = UNIX_EPOCH + Duration::from_secs(first + step - 1);
        std::thread::sleep(due.duration_since(SystemTime::now()).unwrap_or_default());
        let turns: Vec<usize> =
            (0..hosts.len()).filter(|&at| step == seconds || (step + at as u64).is_multiple_of(each)).collect();
        for &at in &turns {
            let (host, steps) = (&mut hosts[at], std::mem::replace(&mut sent[at], step)..step);
            let message = if protocol == "put" { host.put(first, steps) } else { host.remote_write(first, steps) }?;
            host.send(port, &message)?;
        }
        turns.into_iter().filter(|_| protocol != "put").try_for_each(|at| hosts[at].read_receipt())?;
    }
    Ok(())
}
