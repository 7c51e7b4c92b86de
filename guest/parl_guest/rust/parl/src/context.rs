//! What the host has said about the run and the time.

use std::cell::{Cell, RefCell};

use crate::wire::Event;

thread_local! {
    static NOW_NS: Cell<u64> = const { Cell::new(0) };
    static REQUEST_ID: RefCell<String> = const { RefCell::new(String::new()) };
    static TENANT: RefCell<String> = const { RefCell::new(String::new()) };
}

pub(crate) fn update(event: &mut Event) {
    NOW_NS.set(event.now_ns);
    if let Some(request_id) = event.request_id.take() {
        REQUEST_ID.set(request_id);
    }
    if let Some(tenant) = event.tenant.take() {
        TENANT.set(tenant);
    }
}

/// The host's time at the start of this turn, in nanoseconds since the Unix epoch.
///
/// It stands still until the agent next waits, and a replay sees the same values.
pub fn parl_clock_now() -> u64 {
    NOW_NS.get()
}

/// The id of this run.
pub fn request_id() -> String {
    REQUEST_ID.with_borrow(String::clone)
}

/// The tenant that this run belongs to.
pub fn tenant() -> String {
    TENANT.with_borrow(String::clone)
}
