//! Retries a guarded write that lost to another writer.

/// Controllers write to the same objects as we do, so a guarded write may lose several times in a row.
const ATTEMPTS: usize = 20;

/// An error that may mean "someone else wrote first".
pub trait MayConflict {
    fn is_conflict(&self) -> bool;
}

/// Repeats a read-modify-write until it returns a value. An attempt returns `Ok(None)` if its write lost, and so does
/// this function if every attempt lost. There is no wait, since each attempt begins with a read of its own.
pub async fn retry_on_conflict<T, E, F>(mut attempt: impl FnMut() -> F) -> Result<Option<T>, E>
where
    F: Future<Output = Result<Option<T>, E>>,
{
    for _ in 0..ATTEMPTS {
        if let Some(value) = attempt().await? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// The result of a guarded write, as an attempt of [`retry_on_conflict`] returns it.
pub fn unless_conflict<T, E: MayConflict>(written: Result<T, E>) -> Result<Option<T>, E> {
    match written {
        Err(error) if error.is_conflict() => Ok(None),
        written => written.map(Some),
    }
}
