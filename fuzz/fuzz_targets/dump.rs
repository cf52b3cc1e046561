#![no_main]

use ebbtide_formats::{dump, wire::Reducer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(dump) = dump::read_stream("input", bytes, Reducer::default()) {
        assert!(dump.state.pods().all(|pod| pod.spec.requests.pods() == 1 && pod.spec.requests.cpu() >= 0));
    }
});
