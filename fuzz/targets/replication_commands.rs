#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| fewsync_fuzz::replication::commands(input));
