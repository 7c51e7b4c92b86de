//! Saying why the agent trapped.
//!
//! To the host a panic and a failed allocation are the same trap. So each leaves a note here, and
//! the host asks for it with one more call. By then the heap may be full or half changed, and any
//! `RefCell` borrowed for good, so that call uses only this file's fixed buffers.

use std::cell::UnsafeCell;
use std::fmt::Write;
use std::panic::PanicHookInfo;

use crate::stack;
use crate::text::Text;

const LOG_BYTES: usize = 8192;
const PANIC_BYTES: usize = 2048;
const REPLY_BYTES: usize = 6 * (LOG_BYTES + PANIC_BYTES) + 256;

struct Notes {
    /// The size of the latest allocation if it failed, or else 0.
    refused: usize,
    /// Whether the panic was over an allocation too large even to ask for.
    overflowed: bool,
    panic: Text<PANIC_BYTES>,
    /// The end of what this turn has printed.
    log: Text<LOG_BYTES>,
    reply: Text<REPLY_BYTES>,
}

thread_local! {
    static NOTES: UnsafeCell<Notes> = const {
        UnsafeCell::new(Notes {
            refused: 0,
            overflowed: false,
            panic: Text::new(),
            log: Text::new(),
            reply: Text::new(),
        })
    };
}

/// `action` must not allocate, panic or run the agent's code: each would come back here.
fn with_notes<T>(action: impl FnOnce(&mut Notes) -> T) -> T {
    // SAFETY: the notes are this thread's, and no action re-enters, so the borrow is unique.
    NOTES.with(|notes| action(unsafe { &mut *notes.get() }))
}

/// Starts watching for faults. Called once, before any of the agent's code.
pub fn prepare() {
    std::panic::set_hook(Box::new(note_panic));
    stack::mark();
}

pub fn note_log(text: &str) {
    with_notes(|notes| notes.log.push_over(text));
}

/// Clears the saved log, once the turn's reply has carried it.
pub fn forget_log() {
    with_notes(|notes| notes.log.clear());
}

fn note_panic(info: &PanicHookInfo<'_>) {
    let payload = info.payload();
    let message = match payload.downcast_ref::<String>() {
        Some(message) => message,
        None => *payload.downcast_ref().unwrap_or(&"(no message)"),
    };
    with_notes(|notes| {
        notes.overflowed = message == "capacity overflow";
        notes.panic.clear();
        let _ = match info.location() {
            Some(location) => write!(notes.panic, "panicked at {location}: {message}"),
            None => write!(notes.panic, "panicked: {message}"),
        };
    });
}

/// The reply to the host's call after a trap. It has no `fail` if the cause is unknown.
pub fn reply() -> *const [u8] {
    with_notes(|notes| {
        let mut shortage = Text::<64>::new();
        let fault = if notes.overflowed {
            Some(("memory", "out of memory: asked for 2 GiB or more at once"))
        } else if !notes.panic.as_str().is_empty() {
            Some(("panic", notes.panic.as_str()))
        } else if let bytes @ 1.. = notes.refused {
            let _ = write!(shortage, "out of memory: cannot allocate {bytes} bytes");
            Some(("memory", shortage.as_str()))
        } else if stack::ran_low() {
            Some(("stack", "stack overflow"))
        } else {
            None
        };

        let (reply, log) = (&mut notes.reply, notes.log.as_str());
        reply.clear();
        reply.push(r#"{"commands":["#);
        if !log.is_empty() {
            reply.push(r#"{"op":"log","text":"#);
            reply.push_quoted(log);
            reply.push(if fault.is_some() { "}," } else { "}" });
        }
        if let Some((cause, error)) = fault {
            let _ = write!(reply, r#"{{"op":"fail","cause":"{cause}","error":"#);
            reply.push_quoted(error);
            reply.push("}");
        }
        reply.push("]}");
        std::ptr::from_ref(reply.as_str().as_bytes())
    })
}

/// The standard allocator, watched. Stable Rust has no other hook for a failed allocation.
#[cfg(target_arch = "wasm32")]
mod allocator {
    use std::alloc::{GlobalAlloc, Layout, System};

    struct Watched;

    #[global_allocator]
    static ALLOCATOR: Watched = Watched;

    fn noted(block: *mut u8, size: usize) -> *mut u8 {
        // A success clears the note, since the agent may have survived a failed `try_reserve`.
        super::with_notes(|notes| notes.refused = if block.is_null() { size } else { 0 });
        block
    }

    // SAFETY: each method passes its arguments to `System` and returns what that returned.
    unsafe impl GlobalAlloc for Watched {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            noted(unsafe { System.alloc(layout) }, layout.size())
        }

        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            noted(unsafe { System.alloc_zeroed(layout) }, layout.size())
        }

        unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            noted(unsafe { System.realloc(block, layout, size) }, size)
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            unsafe { System.dealloc(block, layout) }
        }
    }
}
