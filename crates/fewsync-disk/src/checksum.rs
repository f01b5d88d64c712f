/// The CRC-32C of `bytes`, masked by a hash of `seed`.
///
/// The seed says where the bytes belong, so that a whole block in the wrong place fails too.
/// Seed 0 gives the plain CRC-32C.
#[inline]
pub fn checksum(seed: u64, bytes: &[u8]) -> u32 {
    // A fuzzer could never guess one, and so would never reach the parsers behind it.
    if cfg!(fuzzing) { 0 } else { crc_fast::crc32_iscsi(bytes) ^ mask(seed) }
}

/// The high half of SplitMix64's output function.
#[inline]
fn mask(seed: u64) -> u32 {
    let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed >> 32) as u32
}

#[cfg(test)]
mod tests {
    use super::checksum;

    #[test]
    fn seed_zero_gives_the_standard_check_value() {
        assert_eq!(checksum(0, b"123456789"), 0xe306_9283);
        assert_ne!(checksum(1, b"123456789"), 0xe306_9283);
    }
}
