//! What several providers need.

#[cfg(feature = "aws")]
pub mod aws;
pub mod https;
pub mod join;
pub mod kubernetes;
pub mod launches;
pub mod listings;
pub mod refreshed;
pub mod secrets;
mod talos;
pub mod user_data;

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ebbtide_model::provider::{Launch, NewMachine, Order, ProviderError};
use ebbtide_model::{FailureClass, Listing, Time, keys};

/// For one request to a provider's API.
pub const CALL_DEADLINE: Duration = Duration::from_secs(20);

/// An error of a provider's API, with the code that lets a caller treat one kind of error apart.
pub struct Fault {
    /// Empty if the API gave none.
    pub code: String,
    pub error: ProviderError,
}

impl From<ProviderError> for Fault {
    fn from(error: ProviderError) -> Self {
        Self { code: String::new(), error }
    }
}

impl From<Fault> for ProviderError {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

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
        _ => Err(ProviderError::Refused("this provider takes a target size, not names".into())),
    }
}

pub fn names_of(order: &Order) -> Result<&[NewMachine], ProviderError> {
    let Order::Names(machines) = order else {
        return Err(ProviderError::Refused("this provider takes names, not a target size".into()));
    };
    machines.iter().try_for_each(|machine| require_dns_label(&machine.name))?;
    Ok(machines)
}

pub fn launch_of(order: &Order) -> Result<&Launch, ProviderError> {
    let Order::Launch(launch) = order else {
        return Err(ProviderError::Refused("this group is ordered from a catalogue".into()));
    };
    require_dns_label(&launch.token).map(|()| launch)
}

/// A machine's name goes into URLs, file names and its hostname as it is.
pub fn require_dns_label(name: &str) -> Result<(), ProviderError> {
    let is_label = name.len() <= 63 && !name.contains('.') && keys::is_dns_subdomain(name);
    is_label.then_some(()).ok_or_else(|| ProviderError::Refused(format!("{name:?} cannot be the name of a machine")))
}

pub fn not_ours(machine: &str) -> ProviderError {
    ProviderError::Refused(format!("{machine} is not a machine that ebbtide made for this group"))
}

/// The outcome of an order from those of its machines. A passing fault goes first, since only a repeat finishes the
/// machine that it left half made. Then "sold out", which sends the planner elsewhere.
pub fn combine(outcomes: Vec<Result<(), ProviderError>>) -> Result<(), ProviderError> {
    let rank = |error: &ProviderError| match error {
        ProviderError::Unavailable(_) => 0,
        ProviderError::SoldOut(_) => 1,
        _ => 2,
    };
    outcomes.into_iter().filter_map(Result::err).min_by_key(rank).map_or(Ok(()), Err)
}

pub fn read_file(path: &std::path::Path) -> Result<Vec<u8>, ProviderError> {
    std::fs::read(path).map_err(|error| ProviderError::Refused(format!("cannot read {}: {error}", path.display())))
}

/// The innermost cause, which is the one that says "connection refused" or "unknown issuer".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Providers tell of a lack of capacity or quota only in free text.
pub fn failure_class(message: &str) -> FailureClass {
    const SIGNS: [&str; 16] = [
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
        "nospotcapacity",
        "unfulfillablecapacity",
        "spotinstancecountexceeded",
        "cannotallocatememory",
        "outofspace",
    ];
    let letters: String = message.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
    let is_about_rights = letters.contains("permission") || letters.contains("privilege");
    let is_sold_out = !is_about_rights && SIGNS.iter().any(|sign| letters.contains(sign));
    if is_sold_out { FailureClass::SoldOut } else { FailureClass::Other }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spot_failures_are_sold_out() {
        let class =
            |cause| failure_class(&format!("Could not launch Spot Instances. {cause}. Launching EC2 instance failed."));
        let causes =
            ["UnfulfillableCapacity - Unable to fulfill capacity", "Max spot instance count exceeded", "InvalidAMIID"];
        assert_eq!(causes.map(class), [FailureClass::SoldOut, FailureClass::SoldOut, FailureClass::Other]);
    }
}
