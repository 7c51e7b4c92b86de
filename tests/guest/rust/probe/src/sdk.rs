//! Behaviours for the corners of the Rust SDK, which other languages' probes need not have.

use std::time::Duration;

use parl::{Result, Value, call_tool, json};
use serde::{Deserialize, Serialize};

use crate::{faults, field, steps};

#[derive(Deserialize, Serialize)]
struct Place {
    city: String,
    floor: u8,
}

pub async fn perform(name: &str, intent: &Value) -> Result<Value> {
    let step = |index: usize| crate::perform(&intent["steps"][index]);
    Ok(match name {
        "join!" => {
            let (first, second) = parl::join!(step(0), step(1));
            json!([outcome(first), outcome(second)])
        }
        "try_join!" => outcome(parl::try_join!(step(0), step(1), step(2)).map(|it| json!(it))),
        "race!" => parl::race!(step(0), parl::ask("which?"))?,
        "join_all" => {
            let results = parl::join_all(steps(intent)?).await;
            results.into_iter().map(outcome).collect()
        }
        "timeout" => {
            let limit = Duration::from_micros(field(intent, "us")?);
            outcome(parl::timeout(limit, step(0)).await.and_then(|it| it))
        }
        "typed" => outcome(call_tool::<Place>("place", ()).await.map(|it| json!(it))),
        "parse" => field::<String>(intent, "text")?.parse::<i64>()?.into(),
        "whoami" => json!([parl::request_id(), parl::tenant()]),
        "draw" => {
            let mut bytes = [0; 11];
            parl::random_bytes(&mut bytes);
            let dice: Value = (0..200).map(|_| parl::random_below(6)).collect();
            let fractions: Value = (0..200).map(|_| parl::random_f64()).collect();
            json!({"bytes": bytes, "dice": dice, "fractions": fractions})
        }
        "hang" => std::future::pending().await,
        "abort" => std::process::abort(),
        "recurse_on_zeros" => faults::recurse_on_zeros().into(),
        _ => parl::bail!("the probe cannot do {name:?}"),
    })
}

fn outcome(result: Result<Value>) -> Value {
    match result {
        Ok(output) => json!({"ok": output}),
        Err(error) => json!({"error": error.message(), "kind": format!("{:?}", error.kind())}),
    }
}
