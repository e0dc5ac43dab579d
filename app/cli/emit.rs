//! `cairn emit`: sends records to the patrol on this node.

use std::io::{BufRead, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use cairn_proto::text::printable;
use cairn_runtime::client::{Emitted, Emitter};
use cairn_spies::plugin::Splitter;
use serde_json::{Value, json};

/// Send a record to an `app` spy of the patrol on this node
///
/// With no field, it sends each line of standard input, which is JSON Lines. A record for a spy that is switched off is
/// dropped, which is no failure. One that is refused or is over the spy's limit makes the exit code 1.
#[derive(clap::Args)]
pub struct Args {
    /// The name of an `app` spy in the graph
    stream: String,
    /// A value that is JSON, such as 12, 0.5, true, [1,2] or '"12"', has that type. Any other is text
    #[arg(value_name = "FIELD=VALUE", value_parser = member)]
    fields: Vec<String>,
    /// The patrol's socket [default: that of the daemon which uses --dir, or else /run/cairn/socket]
    #[arg(long, env = "CAIRN_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
}

/// One member of a JSON object.
fn member(text: &str) -> Result<String, String> {
    let (name, value) = text.split_once('=').ok_or("write it as FIELD=VALUE")?;
    let is_long_id =
        value.len() > 18 && value.bytes().all(|byte| byte.is_ascii_digit()) && value.parse::<u64>().is_err();
    let value = match serde_json::from_str::<Value>(value) {
        _ if value.is_empty() => Value::Null,
        Ok(typed) if !is_long_id => typed,
        // As `bc` and Fortran print numbers.
        _ if value.contains('.')
            && let Ok(number) = value.replace(['D', 'd'], "e").parse::<f64>() =>
        {
            number.into()
        }
        _ if ["n/a", "nan", "-nan", "inf", "-inf", "infinity", "-infinity"]
            .contains(&value.to_lowercase().as_str()) =>
        {
            Value::Null
        }
        _ => value.into(),
    };
    Ok(format!("{}:{value}", json!(name)))
}

impl Args {
    pub fn run(self, global: &super::Global) -> anyhow::Result<ExitCode> {
        if self.fields.is_empty() && std::io::stdin().is_terminal() {
            bail!("give fields as FIELD=VALUE, or JSON Lines on standard input");
        }
        let mut patrol = match &self.socket {
            Some(path) => Emitter::connect(path)?,
            None => Emitter::find(global.dir().ok().as_deref())?,
        };
        let [mut taken, mut off, mut limited, mut refused] = [0_u64; 4];
        let mut send = |record: Result<String, String>, place: String| match record
            .and_then(|record| patrol.emit_json(&self.stream, &record).map_err(|error| error.to_string()))
        {
            Ok(Emitted::Taken) => taken += 1,
            Ok(Emitted::Off) => off += 1,
            Ok(_) => limited += 1,
            Err(why) => {
                refused += 1;
                if refused <= 20 {
                    eprintln!("error: {place}{}", printable(&why));
                }
            }
        };
        if self.fields.is_empty() {
            let (mut input, mut splitter, mut numbers) = (std::io::stdin().lock(), Splitter::default(), 1_u64..);
            loop {
                let bytes = input.fill_buf().context("cannot read standard input")?;
                let (length, lines) = (bytes.len(), splitter.feed(bytes, bytes.is_empty()));
                lines.into_iter().zip(&mut numbers).for_each(|(line, number)| send(line, format!("record {number}: ")));
                input.consume(length);
                if length == 0 {
                    break;
                }
            }
        } else {
            send(Ok(format!("{{{}}}", self.fields.join(","))), String::new());
        }
        if global.json {
            println!("{}", json!({ "taken": taken, "off": off, "limited": limited, "refused": refused }));
        }
        if limited > 0 {
            eprintln!(
                "error: {} over the patrol's limit on records or on connections, and dropped",
                super::diagnostics::count(limited as usize, "record was", "records were")
            );
        }
        if refused > 20 {
            eprintln!("error: {refused} records were not sent");
        }
        Ok(if limited + refused > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_read_as_other_languages_print_them_and_ids_stay_text() {
        let values =
            ["+1.5", "5.", "-.5", "1.0D-3", "N/A", "007", "1.2.3"].map(|it| super::member(&format!("x={it}")).unwrap());
        assert_eq!(values.join(" ").replace("\"x\":", ""), r#"1.5 5.0 -0.5 0.001 null "007" "1.2.3""#);
    }
}
