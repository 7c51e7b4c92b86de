//! A plain tool, for tests: `{"text": "a b"}` gives `{"words": 2}`, and a blank text fails.

use parl::{Error, Value, json};

#[derive(serde::Deserialize)]
struct Args {
    text: String,
}

#[parl::tool]
fn word_count(args: Args) -> Result<Value, Error> {
    match args.text.split_whitespace().count() {
        0 => parl::bail!("there are no words to count"),
        words => Ok(json!({"words": words})),
    }
}
