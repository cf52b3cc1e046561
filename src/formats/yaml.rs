//! What every reader of YAML needs: limits on what a small file may cost, and merges.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use crate::text::{invalid, too_deep};

/// How much aliases may add to a text.
pub(crate) const MAX_ALIASED_BYTES: usize = 32 << 20;

/// Refuses a text that the parser would spend too much time or memory on.
pub fn check_limits(yaml: &str) -> io::Result<()> {
    check_depth(yaml)?;
    if !(yaml.contains('&') && yaml.contains('*')) {
        return Ok(());
    }
    let bytes_left = Cell::new(Some(MAX_ALIASED_BYTES + Scale::BYTES_A_VALUE * yaml.len()));
    // Any other error is left to the reader, which can say more about it.
    _ = serde_yaml::Deserializer::from_str(yaml).try_for_each(|document| Scale(&bytes_left).deserialize(document));
    bytes_left.get().map(drop).ok_or_else(too_many_aliases)
}

pub(crate) fn too_many_aliases() -> io::Error {
    invalid(format!("its aliases expand past the limit of {} MiB; use fewer", MAX_ALIASED_BYTES >> 20))
}

/// Refuses a long run of open brackets, on which the YAML parser would spend quadratic time before its own limit.
fn check_depth(yaml: &str) -> io::Result<()> {
    // Brackets inside strings count too, hence the slack.
    const MAX_OPEN: usize = 2000;
    let mut open = 0_usize;
    for (at, byte) in yaml.bytes().enumerate() {
        match byte {
            // A terminal's colour code opens a bracket and never closes it.
            b'[' if ["\\e", "\\x1B", "\\x1b", "\\u001b"].iter().any(|escape| yaml[..at].ends_with(escape)) => {}
            b'[' | b'{' if open == MAX_OPEN => return Err(too_deep()),
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Applies `<<` merges, also those that a merge brings in.
pub fn apply_merges(value: &mut serde_yaml::Value) -> Result<(), serde_yaml::Error> {
    loop {
        let before = value.clone();
        value.apply_merge()?;
        if *value == before {
            return Ok(());
        }
    }
}

/// Weighs a document as it would stand in memory, and keeps none of it. It holds the bytes that are still allowed.
#[derive(Clone, Copy)]
struct Scale<'a>(&'a Cell<Option<usize>>);

impl Scale<'_> {
    const BYTES_A_VALUE: usize = 32;

    fn add<E: Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(bytes)));
        self.0.get().map(drop).ok_or_else(|| E::custom("too large"))
    }
}

impl<'de> DeserializeSeed<'de> for Scale<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.add(Self::BYTES_A_VALUE)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! weightless {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Scale<'_> {
    type Value = ();

    weightless!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    weightless!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_refused_by_what_they_expand_to() {
        let repeated = |value: &str, times: usize| format!("a: &a {value}\nb: [{}]", "*a,".repeat(times));
        let long = "x".repeat(100_000);
        assert!(check_limits(&repeated(&long, 100)).is_ok());
        for value in [long.clone(), format!("!tagged {{key: {long}}}"), format!("[~, 1.5, true, -1, {long}]")] {
            let error = check_limits(&format!("first\n---\n{}", repeated(&value, 1000))).unwrap_err();
            assert!(error.to_string().contains("limit of 32 MiB"), "{error}");
        }
    }
}
