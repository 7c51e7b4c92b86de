//! The module's exports and manifest: the canonical ABI of `step: func(string) -> string`.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr;

use crate::last_words;
use crate::turn::{self, Start};

/// The content of the module's `parl` section.
pub const MANIFEST: &[u8] = concat!(
    r#"{"abi":1,"sdk":"rust "#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
)
.as_bytes();

thread_local! {
    static PREPARED: Cell<bool> = const { Cell::new(false) };
    /// Keeps the reply until the host has read it.
    static REPLY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// The reply's address and length, which `step` returns a pointer to.
    static RETURNED: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

/// Takes a turn or, given an empty event, says why the last one trapped.
///
/// # Safety
///
/// Unless `length` is 0, `event` must be a filled block of that size from [`realloc`], with an
/// alignment of 1. This frees it.
pub unsafe fn step(event: *mut u8, length: usize, start: Start) -> *const [usize; 2] {
    let reply = if length == 0 {
        last_words::reply()
    } else {
        if !PREPARED.replace(true) {
            last_words::prepare();
        }
        // SAFETY: the caller hands over a block of the global allocator's, with this layout.
        let reply = turn::take(unsafe { Vec::from_raw_parts(event, length, length) }, start);
        let bytes = ptr::from_ref(reply.as_slice());
        REPLY.set(reply);
        bytes
    };
    RETURNED.set([reply.expose_provenance(), reply.len()]);
    RETURNED.with(Cell::as_ptr)
}

/// Frees the reply.
pub fn post_step() {
    REPLY.take();
}

/// Gives the host a block to write an event into.
///
/// # Safety
///
/// Unless `old_size` is 0, `old` must be a block from here with that size and alignment.
pub unsafe fn realloc(old: *mut u8, old_size: usize, align: usize, size: usize) -> *mut u8 {
    let layout = |size| Layout::from_size_align(size, align).expect("the host asks for a layout");
    // SAFETY: no size that reaches the allocator is 0, and the caller vouches for `old`.
    let block = unsafe {
        match (old_size, size) {
            (0, 0) => ptr::without_provenance_mut(align),
            (0, _) => alloc::alloc(layout(size)),
            (_, 0) => {
                alloc::dealloc(old, layout(old_size));
                ptr::without_provenance_mut(align)
            }
            _ => alloc::realloc(old, layout(old_size), size),
        }
    };
    if block.is_null() {
        alloc::handle_alloc_error(layout(size));
    }
    block
}

/// What `#[parl::agent]` and `#[parl::tool]` add to a function.
///
/// Other targets get the same code unexported, so that `cargo check` and `cargo test` work there.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    (agent $function:ident) => {
        $crate::__export!(|intent| $crate::__private::start_agent($function, intent));
    };
    (tool $function:ident) => {
        $crate::__export!(|args| $crate::__private::start_tool($function, args));
    };
    ($start:expr) => {
        #[allow(dead_code)]
        const _: () = {
            use $crate::__private as __parl;

            #[cfg_attr(target_arch = "wasm32", unsafe(link_section = "parl"))]
            static __MANIFEST: [u8; __parl::MANIFEST.len()] =
                *__parl::MANIFEST.first_chunk().unwrap();

            #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "step"))]
            unsafe extern "C" fn __step(event: *mut u8, length: usize) -> *const [usize; 2] {
                let start = $start;
                unsafe { __parl::step(event, length, start) }
            }

            #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "cabi_post_step"))]
            extern "C" fn __post_step(_reply: *const [usize; 2]) {
                __parl::post_step()
            }

            #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "cabi_realloc"))]
            unsafe extern "C" fn __realloc(
                old: *mut u8,
                old_size: usize,
                align: usize,
                size: usize,
            ) -> *mut u8 {
                unsafe { __parl::realloc(old, old_size, align, size) }
            }
        };
    };
}
