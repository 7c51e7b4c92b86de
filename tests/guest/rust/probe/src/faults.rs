//! Ways to use up time, memory and stack. `black_box` keeps the optimiser from removing them.

use std::hint::black_box;

pub fn spin() -> ! {
    loop {
        black_box(());
    }
}

/// Fills memory to the last few bytes, so that nothing is left to report the fault with.
pub fn bomb() -> ! {
    let mut size = 1 << 20;
    while size > 1 {
        let mut block = Vec::<u8>::new();
        match block.try_reserve_exact(size) {
            Ok(()) => std::mem::forget(black_box(block)),
            Err(_) => size /= 2,
        }
    }
    loop {
        hold(1);
    }
}

pub fn hold(bytes: usize) {
    black_box(vec![1u8; bytes].leak());
}

/// Runs out of the stack in memory, well before the engine's own.
pub fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if black_box(false) {
        return 0;
    }
    recurse(depth + 1) + black_box(&frame)[0]
}

/// Like `recurse`, but leaves only zeros behind.
pub fn recurse_on_zeros() -> u8 {
    let frame = [0u8; 20_000];
    // SAFETY: it is a live local. `black_box` would put its address, not zero, on the stack.
    let byte = |index: usize| unsafe { (&raw const frame[index]).read_volatile() };
    match byte(parl::parl_clock_now() as usize % frame.len()) {
        0 => recurse_on_zeros() + byte(1),
        other => other,
    }
}
