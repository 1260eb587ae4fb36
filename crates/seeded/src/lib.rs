//! The seed and length of every seeded test. `docs/testing.md` lists those tests.

pub use fastrand::Rng;

/// `usual` times `BULKHEAD_FUZZ_SCALE`.
pub fn rounds(usual: usize) -> usize {
    usual * setting("BULKHEAD_FUZZ_SCALE", 1) as usize
}

/// One of the many streams that `BULKHEAD_FUZZ_SEED` selects.
pub fn random(stream: usize) -> Rng {
    // Scrambled, so that neighbouring seeds share no stream.
    let start = Rng::with_seed(setting("BULKHEAD_FUZZ_SEED", 0)).u64(..);
    Rng::with_seed(start.wrapping_add(stream as u64))
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}
