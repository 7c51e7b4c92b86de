//! Write a PARL agent, or a sandboxed tool, as a WASM module.
//!
//! ```no_run
//! use parl::{Error, Value, call_tool, json, try_join};
//!
//! #[parl::agent]
//! async fn handle_intent(intent: Value) -> Result<Value, Error> {
//!     let (here, there): (Value, Value) = try_join!(
//!         call_tool("weather", json!({"city": intent["from"]})),
//!         call_tool("weather", json!({"city": intent["to"]})),
//!     )?;
//!     Ok(json!([here, there]))
//! }
//! ```
//!
//! The host runs an agent in turns. A turn brings results, the time and a seed, and the agent
//! runs until all of it is waiting. The calls that it began meanwhile go out together. Nothing
//! else reaches the module, so replaying the turns rebuilds it exactly.
//!
//! That also leaves `std` with no clock, files or output. Use [`parl_clock_now`], [`sleep`] and
//! [`println!`] from this crate.

#![warn(missing_docs)]

mod call;
mod context;
mod error;
mod export;
mod group;
mod join;
mod json;
mod last_words;
mod log;
mod mailbox;
mod model;
mod random;
mod stack;
mod text;
mod time;
mod turn;
mod wire;

pub use call::{Call, call_agent, call_tool, receive};
pub use context::{parl_clock_now, request_id, tenant};
pub use error::{Error, ErrorKind, Result};
pub use group::{join_all, race, try_join_all};
pub use model::{Ask, Plan, Question, ask, plan};
pub use parl_macros::{agent, tool};
pub use random::{random_below, random_bytes, random_f64, random_u64};
pub use serde_json::{self, Value, json};
pub use time::{sleep, timeout};

/// What this crate's macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::export::{MANIFEST, post_step, realloc, step};
    pub use crate::join::{Branch, boxed};
    pub use crate::log::print;
    pub use crate::turn::{start_agent, start_tool};
}
