//! A deserializer that reads a value of the wrong type as an empty one, and notes where it stood.
//!
//! A streaming parser cannot go on after an error, so one odd field would otherwise fail a whole list. Null is empty
//! and not odd, and a number or a boolean serves as text.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::iter::empty;
use std::marker::PhantomData;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// The value, and what was first found odd in it.
pub(super) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    inner: D,
) -> Result<(T, Option<String>), D::Error> {
    let notes = Notes::default();
    let value = T::deserialize(Lenient { inner, notes: &notes })?;
    let parse_warning = notes.into_inner().map(|Oddity { mut path, wanted }| {
        path.reverse();
        let subject = if path.is_empty() { "it".to_owned() } else { path.join(".") };
        format!("{subject} is not {wanted}")
    });
    Ok((value, parse_warning))
}

struct Oddity {
    /// Innermost key first.
    path: Vec<String>,
    wanted: Shape,
}

type Notes = RefCell<Option<Oddity>>;

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Shape {
    #[strum(to_string = "text")]
    Text,
    #[strum(to_string = "a whole number")]
    Integer,
    #[strum(to_string = "true or false")]
    Boolean,
    #[strum(to_string = "a list")]
    List,
    #[strum(to_string = "a map")]
    Map,
}

/// Wraps a deserializer, a seed, a list or an option's visitor, to hand the notes on to what lies inside.
struct Lenient<'a, T> {
    inner: T,
    notes: &'a Notes,
}

macro_rules! shapes {
    ($($method:ident => $shape:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.inner.deserialize_any(Expect { visitor, wanted: Shape::$shape, notes: self.notes })
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<'_, D> {
    type Error = D::Error;

    shapes!(deserialize_string => Text, deserialize_i64 => Integer, deserialize_bool => Boolean);
    shapes!(deserialize_seq => List, deserialize_map => Map);

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_option(Lenient { inner: visitor, notes: self.notes })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        enum identifier
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Lenient<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Lenient { inner, notes: self.notes })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Lenient { inner, notes: self.notes })
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Lenient<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(Lenient { inner: seed, notes: self.notes })
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Entries<'a, 'de, A> {
    inner: A,
    key: Cow<'de, str>,
    notes: &'a Notes,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'_, 'de, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let Some(Key(key)) = self.inner.next_key_seed(PhantomData)? else {
            return Ok(None);
        };
        self.key = key;
        seed.deserialize(StrDeserializer::new(&self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let was_clean = self.notes.borrow().is_none();
        let value = self.inner.next_value_seed(Lenient { inner: seed, notes: self.notes });
        if was_clean && let Some(parse_warning) = self.notes.borrow_mut().as_mut() {
            parse_warning.path.push(self.key.to_string());
        }
        value
    }
}

struct Expect<'a, V> {
    visitor: V,
    wanted: Shape,
    notes: &'a Notes,
}

impl<'de, V: Visitor<'de>> Expect<'_, V> {
    fn odd<E: Error>(self) -> Result<V::Value, E> {
        self.notes.borrow_mut().get_or_insert(Oddity { path: Vec::new(), wanted: self.wanted });
        self.visit_unit()
    }

    fn scalar<E: Error>(self, value: &dyn fmt::Display) -> Result<V::Value, E> {
        self.visit_str(&value.to_string())
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Expect<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.wanted)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        match self.wanted {
            Shape::Text => self.visitor.visit_str(""),
            Shape::Integer => self.visitor.visit_i64(0),
            Shape::Boolean => self.visitor.visit_bool(false),
            Shape::List => self.visitor.visit_seq(SeqDeserializer::new(empty::<()>())),
            Shape::Map => self.visitor.visit_map(MapDeserializer::new(empty::<((), ())>())),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        if self.wanted == Shape::Text { self.visitor.visit_str(text) } else { self.odd() }
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<V::Value, E> {
        if self.wanted == Shape::Boolean { self.visitor.visit_bool(value) } else { self.scalar(&value) }
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<V::Value, E> {
        if self.wanted == Shape::Integer { self.visitor.visit_i64(value) } else { self.scalar(&value) }
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<V::Value, E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.scalar(&value),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<V::Value, E> {
        self.scalar(&value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        if self.wanted == Shape::List {
            return self.visitor.visit_seq(Lenient { inner, notes: self.notes });
        }
        IgnoredAny.visit_seq(inner)?;
        self.odd()
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        if self.wanted == Shape::Map {
            return self.visitor.visit_map(Entries { inner, key: Cow::Borrowed(""), notes: self.notes });
        }
        IgnoredAny.visit_map(inner)?;
        self.odd()
    }
}
