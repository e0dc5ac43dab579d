//! One value of any type. Code on the hot path reads [`Column`](crate::Column)s instead.

use std::borrow::Cow;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::Type;

/// A field's value in one record.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Value<'a> {
    /// Missing or not valid, which is never the same as zero.
    #[default]
    Null,
    Bool(bool),
    I64(i64),
    U64(u64),
    F64(f64),
    Str(Cow<'a, str>),
    Array(Vec<Value<'a>>),
}

impl Value<'_> {
    /// Whether the value is missing.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Any number, as the nearest float.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::I64(n) => Some(n as f64),
            Value::U64(n) => Some(n as f64),
            Value::F64(n) => Some(n),
            _ => None,
        }
    }

    /// An integer that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::I64(n) => Some(n),
            Value::U64(n) => n.try_into().ok(),
            _ => None,
        }
    }

    /// An integer that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Value::I64(n) => n.try_into().ok(),
            Value::U64(n) => Some(n),
            _ => None,
        }
    }

    /// A truth value.
    pub fn as_bool(&self) -> Option<bool> {
        if let Value::Bool(truth) = self { Some(*truth) } else { None }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        if let Value::Str(text) = self { Some(text) } else { None }
    }

    /// A copy that borrows nothing.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Bool(truth) => Value::Bool(truth),
            Value::I64(n) => Value::I64(n),
            Value::U64(n) => Value::U64(n),
            Value::F64(n) => Value::F64(n),
            Value::Str(text) => Value::Str(text.into_owned().into()),
            Value::Array(items) => Value::Array(items.into_iter().map(Value::into_owned).collect()),
        }
    }

    /// The slot for this value in a column of bools or numbers, or `None` if it is null there.
    #[inline]
    pub(crate) fn inline_slot(&self, ty: Type) -> Option<u64> {
        match ty {
            Type::Bool => self.as_bool().map(u64::from),
            Type::I64 => self.as_i64().map(i64::cast_unsigned),
            Type::U64 => self.as_u64(),
            Type::F64 => self.as_f64().filter(|n| n.is_finite()).map(f64::to_bits),
            Type::Str | Type::Array(_) => None,
        }
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}
from!(bool => Bool, i32 => I64, i64 => I64, u32 => U64, u64 => U64, f64 => F64, &'a str => Str, String => Str);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

impl<'a, T: Into<Value<'a>>> From<Vec<T>> for Value<'a> {
    fn from(items: Vec<T>) -> Self {
        Value::Array(items.into_iter().map(Into::into).collect())
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null => out.serialize_none(),
            Value::Bool(truth) => out.serialize_bool(*truth),
            Value::I64(n) => out.serialize_i64(*n),
            Value::U64(n) => out.serialize_u64(*n),
            Value::F64(n) => out.serialize_f64(*n),
            Value::Str(text) => out.serialize_str(text),
            Value::Array(items) => out.collect_seq(items),
        }
    }
}

/// As JSON.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
