#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| fewsync_fuzz::base_backup::take_and_read(input));
