//! A custom sink in a process of its own: it subscribes to a stream of a running cluster, and prints each record.
//!
//! `cargo run --example subscribe -- STREAM [CONDITION]`. It finds the ranger as `cairn` does: by `CAIRN_DIR` and
//! `CAIRN_RANGER`, or else the local `cairn run`.

use cairn::{Client, Tap};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let mut tap = Tap::new(args.next().ok_or("usage: subscribe STREAM [CONDITION]")?);
    if let Some(condition) = args.next() {
        tap = tap.filter(condition);
    }
    for delivery in Client::from_env()?.subscribe(tap)? {
        let delivery = delivery?;
        if delivery.missed > 0 {
            eprintln!("missed {} records", delivery.missed);
        }
        for record in delivery.records() {
            // `record.host()`, `record.time()` and `record.get("field")` give its parts.
            println!("{record}");
        }
    }
    Ok(())
}
