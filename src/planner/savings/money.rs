//! Amounts by the hour and by the month.

use serde::Serialize;

/// The clouds' month: a twelfth of a year.
const HOURS_A_MONTH: f64 = 730.0;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Price {
    pub price: f64,
    pub monthly_price: f64,
}

impl Price {
    pub fn of(hourly: f64) -> Self {
        Self { price: rounded(hourly), monthly_price: rounded(hourly * HOURS_A_MONTH) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Saving {
    pub saving: f64,
    pub monthly_saving: f64,
}

impl Saving {
    pub fn of(hourly: f64) -> Self {
        let Price { price, monthly_price } = Price::of(hourly);
        Self { saving: price, monthly_saving: monthly_price }
    }
}

/// Removes floating-point noise, and the sign of a zero.
pub fn rounded(amount: f64) -> f64 {
    (amount * 1e9).round() / 1e9 + 0.0
}
