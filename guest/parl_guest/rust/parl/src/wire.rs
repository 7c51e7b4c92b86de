//! The events and commands of the ABI, which agent.wit defines.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// JSON that stays text until its type is known, so a misfit fails one call and not the turn.
pub type Json = Box<RawValue>;

#[derive(Deserialize)]
pub struct Event {
    pub turn: u64,
    pub now_ns: u64,
    pub seed: String,
    pub request_id: Option<String>,
    pub tenant: Option<String>,
    pub intent: Option<Json>,
    pub results: Option<Vec<Answer>>,
}

/// The result of one request.
#[derive(Deserialize)]
pub struct Answer {
    pub id: u64,
    pub output: Option<Json>,
    pub error: Option<String>,
}

/// A command that asks for a result, before it has an id.
#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Request {
    Call { tool: String, args: Json },
    Ask(Prompt),
    Plan(Prompt),
    Agent { name: String, intent: Json },
    Sleep { ms: u64 },
    Receive { name: String },
}

#[derive(Default, Serialize)]
pub struct Prompt {
    pub question: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Command {
    Cancel {
        id: u64,
    },
    Log {
        text: String,
    },
    Finish {
        output: Json,
    },
    Fail {
        error: String,
    },
    #[serde(untagged)]
    Request {
        #[serde(flatten)]
        request: Request,
        id: u64,
    },
}

#[derive(Serialize)]
pub struct Reply {
    pub commands: Vec<Command>,
}
