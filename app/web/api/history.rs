//! History: its tables, charts of them, and SQL.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use cairn_proto::Time;
use cairn_proto::units::Span;
use cairn_runtime::client::Client;
use cairn_runtime::client::history::{History, Reply};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, By, Failure, Ranger, To, answer};
use crate::series::{Grid, Request, Source};
use crate::show::csv_line;
use crate::web::reply::Outlet;
use crate::{watch, when};

const USUAL_STEPS: usize = 600;
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// A result in JSON is held whole, so it ends at these bounds. CSV has none.
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;
/// CSV is sent in parts of this size. An error within the first still gets its status.
const PART_BYTES: usize = 256 << 10;

pub async fn tables(State(ranger): To, caller: By) -> Answer {
    answer(json!({ "tables": ranger.ask(caller.0, |_, client| Ok(History::from(client.clone()).tables()?)).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct On {
    on: Option<String>,
}

pub async fn panels(State(ranger): To, caller: By, Query(On { on }): Query<On>) -> Answer {
    let work = move |ranger: &Ranger, client: &Client| {
        let hosts = ranger.hosts(client, on.as_deref())?.filter(|_| !ranger.inside.is_alone);
        let tables = History::from(client.clone()).tables()?;
        let panels = ranger.deployed(client)?.map(|(_, graph)| watch::panels(&graph, &tables, hosts.as_ref()));
        answer(json!({ "panels": panels.unwrap_or_default() }))
    };
    ranger.ask(caller.0, work).await
}

/// The time that a parameter gives.
pub fn moment(name: &str, text: &str, now: Time) -> Result<Time, Failure> {
    when::moment(text, now).map_err(|why| Failure::wrong(format!("`{name}`: {why}")))
}

/// `field` and `key` may be repeated, so the parameters are read one by one.
fn request(ranger: &Ranger, client: &Client, parameters: Vec<(String, String)>) -> Result<Request, Failure> {
    let (mut fields, mut keys, mut once) = (Vec::new(), BTreeMap::<String, Vec<String>>::new(), BTreeMap::new());
    for (name, value) in parameters {
        match name.as_str() {
            "field" => fields.push(value),
            "key" => {
                let (key, value) = value.split_once('=').ok_or_else(|| Failure::wrong("write `key` as NAME=VALUE"))?;
                keys.entry(key.into()).or_default().push(value.into());
            }
            "table" | "of" | "on" | "from" | "to" | "steps" if !once.contains_key(&name) => {
                _ = once.insert(name, value)
            }
            _ => return Err(Failure::wrong(format!("the parameter `{name}` is unknown or repeated"))),
        }
    }
    let (given, now) = (|name: &str| once.get(name).map(String::as_str), when::now());
    let table = given("table")
        .filter(|_| !fields.is_empty())
        .ok_or_else(|| Failure::wrong("a chart needs `table` and `field`"))?;
    let (from, to) =
        (moment("from", given("from").unwrap_or("1h"), now)?, moment("to", given("to").unwrap_or("now"), now)?);
    let steps =
        given("steps").map_or(Ok(USUAL_STEPS), str::parse).map_err(|_| Failure::wrong("`steps` is no whole number"))?;
    let (hosts, grid) = (ranger.hosts(client, given("on"))?, Grid::new(from, to, steps)?);
    Ok(Request { table: table.into(), fields, hosts, keys, grid, raw: false, of: given("of").map(String::from) })
}

pub async fn chart(
    State(ranger): To,
    caller: By,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result<Response, Failure> {
    let work = move |ranger: &Ranger, client: &Client| {
        Ok(Json(History::from(client.clone()).chart(&request(ranger, client, parameters)?)?).into_response())
    };
    ranger.ask(caller.0, work).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    sql: String,
    #[serde(default)]
    format: Format,
    timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
}

fn cells(reply: Reply) -> Vec<Value> {
    match reply {
        Reply::Columns(columns) => columns.into_iter().map(|column| column.name.into()).collect(),
        Reply::Row(row) => row,
    }
}

pub async fn query(
    State(ranger): To,
    caller: By,
    Json(Sql { sql, format, timeout }): Json<Sql>,
) -> Result<Response, Failure> {
    let time = timeout.map_or(USUAL_TIMEOUT, |timeout| timeout.0);
    if let Format::Json = format {
        return ranger.ask(caller.0, move |_, client| Ok(as_json(client, &sql, time)?.into_response())).await;
    }
    let (outlet, response) = Outlet::new("text/csv; charset=utf-8");
    let work = move |_: &_, client: &Client, begun: &mut dyn FnMut()| {
        let (mut part, mut has_begun) = (Vec::new(), false);
        let result = History::from(client.clone()).query(&sql, time, |reply| {
            part.extend(csv_line(&cells(reply)));
            part.len() < PART_BYTES || {
                has_begun = true;
                begun();
                outlet.send(std::mem::take(&mut part))
            }
        });
        // CSV has no room for a warning, and must not pass for whole without the damaged records.
        let damage = |warnings: Vec<String>| {
            warnings.into_iter().find(|warning| ["damaged", "left out"].iter().any(|it| warning.contains(it)))
        };
        match result.map(damage).unwrap_or_else(|error| Some(error.to_string())) {
            Some(why) if has_begun => outlet.abort(why),
            Some(why) => return Err(Failure::wrong(why)),
            None => _ = outlet.send(part),
        }
        Ok(())
    };
    ranger.stream(caller.0, work).await.map(|()| response)
}

fn as_json(client: &Client, sql: &str, time: Duration) -> Answer {
    let (mut rows, mut bytes, mut truncated) = (Vec::new(), 0, false);
    let warnings = History::from(client.clone()).query(sql, time, |reply| {
        truncated = rows.len() > MOST_ROWS || bytes > MOST_BYTES;
        if !truncated {
            let row = Value::from(cells(reply));
            bytes += row.to_string().len();
            rows.push(row);
        }
        !truncated
    })?;
    let columns = if rows.is_empty() { json!([]) } else { rows.remove(0) };
    answer(json!({ "columns": columns, "rows": rows, "truncated": truncated, "warnings": warnings }))
}
