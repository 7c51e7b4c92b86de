//! Random numbers from the turns' seeds, so that a replay draws the same ones.
//!
//! The generator is PCG's XSL RR 128/64. It is not for secrets.

use std::cell::Cell;

const MULTIPLIER: u128 = 0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645;
const INCREMENT: u128 = 0x5851_F42D_4C95_7F2D_1405_7B7E_F767_814F;

thread_local! {
    static STATE: Cell<u128> = const { Cell::new(0) };
}

/// Mixes a turn's seed into the state.
pub(crate) fn stir(seed: u128) {
    STATE.set(advance().wrapping_add(seed));
}

fn advance() -> u128 {
    STATE.set(STATE.get().wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT));
    STATE.get()
}

/// Any `u64`. Like all of this crate's random values, it is the same in a replay and no secret.
pub fn random_u64() -> u64 {
    let state = advance();
    ((state >> 64) as u64 ^ state as u64).rotate_right((state >> 122) as u32)
}

/// A number from 0 up to but not including 1.
pub fn random_f64() -> f64 {
    (random_u64() >> 11) as f64 / (1u64 << 53) as f64
}

/// A number from 0 up to but not including `bound`, each as likely. Panics if `bound` is 0.
#[track_caller]
pub fn random_below(bound: u64) -> u64 {
    assert!(bound > 0, "random_below needs a bound above 0");
    // Draws from the last, partial run of `bound` values would favour small results.
    let limit = u64::MAX - u64::MAX % bound;
    loop {
        let draw = random_u64();
        if draw < limit {
            return draw % bound;
        }
    }
}

/// Fills `bytes` at random.
pub fn random_bytes(bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&random_u64().to_le_bytes()[..chunk.len()]);
    }
}
