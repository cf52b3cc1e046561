#![no_main]

use ebbtide_model::Selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Recordings store a selector as its text.
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse::<Selector>().ok(), Some(selector));
    }
});
