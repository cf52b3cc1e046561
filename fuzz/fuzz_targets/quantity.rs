#![no_main]

use ebbtide_model::Quantity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert_eq!(quantity.units().signum(), quantity.millis().signum());
        let rounded = Quantity::from_units(quantity.units());
        assert!(if quantity.units() < 0 { rounded <= quantity } else { rounded >= quantity });
    }
});
