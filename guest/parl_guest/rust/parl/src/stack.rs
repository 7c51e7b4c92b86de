//! Telling whether the stack ran out.
//!
//! rustc puts the stack at the start of memory and it grows down, so an overflow passes address 0
//! and traps before it can reach any data. The host has reset the stack pointer by the time it
//! asks why, so the evidence is what the overflow wrote on its way:
//!
//! ```text
//! 0            MARK      LOW                  1 MiB
//! | untouched  | pattern | the stack in use <-| statics, then the heap
//! ```
//!
//! The pattern shows frames that hold only zeros. It is one page, because each page that an
//! instance writes to is memory of its own.

use std::hint::black_box;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

const WORD: usize = size_of::<u64>();
const LOW: usize = 64 << 10;
const MARK: usize = LOW - 4096;
const PATTERN: u64 = 0xA5A5_A5A5_A5A5_A5A5;

/// Whether the addresses below `LOW` are unused stack. Linker flags can arrange otherwise.
fn has_usual_layout() -> bool {
    static DATA: u8 = 1;
    let local = 0u8;
    let top = black_box(&raw const local).addr();
    cfg!(target_arch = "wasm32") && 2 * LOW < top && top < (&raw const DATA).addr()
}

pub fn mark() {
    if has_usual_layout() {
        for address in (MARK..LOW).step_by(WORD) {
            // SAFETY: this is aligned stack, far below any live frame.
            unsafe { with_exposed_provenance_mut::<u64>(address).write_volatile(PATTERN) };
        }
    }
}

/// Whether the stack has ever come within `LOW` bytes of its end.
pub fn ran_low() -> bool {
    has_usual_layout()
        && (WORD..LOW).step_by(WORD).any(|address| {
            // SAFETY: as in `mark`, and the address is not null.
            let word = unsafe { with_exposed_provenance::<u64>(address).read_volatile() };
            word != if address < MARK { 0 } else { PATTERN }
        })
}
