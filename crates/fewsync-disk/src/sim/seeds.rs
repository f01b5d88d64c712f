use std::ops::Range;

/// The seeds that a test runs: the first `usual`, unless `FEWSYNC_SEEDS` holds another count, or a
/// range such as `17..18`.
#[doc(hidden)]
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("FEWSYNC_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("FEWSYNC_SEEDS is a count or a range");
    number(first)..number(end)
}
