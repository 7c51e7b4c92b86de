//! Between JSON and the agent's types, with errors that say which value was at fault.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::text::last_bytes;
use crate::wire::Json;
use crate::{Error, ErrorKind, Result};

const QUOTED_BYTES: usize = 40;

/// Reads `json`, which is null if absent. `what` names it in the error.
pub fn decode<T: DeserializeOwned>(json: Option<&RawValue>, what: &str) -> Result<T> {
    let text = json.map_or("null", RawValue::get);
    serde_json::from_str(text).map_err(|error| misfit(what, text, &error))
}

pub fn encode(value: &impl Serialize, what: &str) -> Result<Json> {
    to_raw_value(value).map_err(|error| invalid(format!("cannot write {what} as JSON: {error}")))
}

/// Writes a value where the ABI wants an object. Null, and so `()`, becomes an empty object.
pub fn encode_object(value: &impl Serialize, what: &str) -> Result<Json> {
    let json = encode(value, what)?;
    match json.get() {
        "null" => Ok(RawValue::from_string("{}".to_owned())?),
        text if text.starts_with('{') => Ok(json),
        _ => Err(invalid(format!(
            "{what} must be a JSON object: pass a struct, a map or json!({{..}})"
        ))),
    }
}

/// serde names no field, only a place in text that the user has not seen, so this quotes it.
fn misfit(what: &str, text: &str, error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let full = error.to_string();
    let problem = full.trim_end_matches(&format!(" at line {line} column {column}"));
    let read = text.lines().nth(line.saturating_sub(1));
    let place = match read.and_then(|line| line.get(..column)) {
        Some(read) if !read.is_empty() && !problem.starts_with("missing field") => {
            format!(", at `{}`", last_bytes(read, QUOTED_BYTES))
        }
        _ => String::new(),
    };
    invalid(format!("cannot read {what}: {problem}{place}"))
}

fn invalid(message: String) -> Error {
    Error::of(ErrorKind::Json, message)
}
