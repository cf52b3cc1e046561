//! What several providers need.

pub mod kubernetes;

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Order, ProviderError};
use crate::model::{FailureClass, Listing, Time};

/// For one request to a provider's API.
pub const CALL_DEADLINE: Duration = Duration::from_secs(20);

/// What these locks guard is a cache, which is whole between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// Keeps the old pointer if nothing has changed, which spares the loop a comparison on every pass.
pub fn share(mut listing: Listing, previous: Option<&Arc<Listing>>) -> Arc<Listing> {
    listing.machines.sort_by(|a, b| a.id.cmp(&b.id));
    previous.filter(|previous| ***previous == listing).cloned().unwrap_or_else(|| Arc::new(listing))
}

pub fn target_of(order: &Order) -> Result<(u32, u32), ProviderError> {
    match order {
        Order::Target { from, to } => Ok((*from, *to)),
        Order::Names(_) => Err(ProviderError::Refused("this provider takes a target size, not names".into())),
    }
}

/// The innermost cause, which is the one that says "connection refused" or "unknown issuer".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Providers tell of a lack of capacity or quota only in free text.
pub fn failure_class(message: &str) -> FailureClass {
    const SIGNS: [&str; 11] = [
        "insufficient",
        "quota",
        "outofcapacity",
        "outofstock",
        "soldout",
        "nocapacity",
        "notenough",
        "nothavesufficient",
        "nospaceleft",
        "poolexhausted",
        "vcpulimit",
    ];
    let letters: String = message.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
    let is_about_rights = letters.contains("permission") || letters.contains("privilege");
    let is_sold_out = !is_about_rights && SIGNS.iter().any(|sign| letters.contains(sign));
    if is_sold_out { FailureClass::SoldOut } else { FailureClass::Other }
}
