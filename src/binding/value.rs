//! Plain data on its way to JavaScript.

use napi::bindgen_prelude::{Buffer, BufferSlice, JsObjectValue, Null, Object, ToNapiValue};
use napi::{Env, JsValue, sys};

use crate::provider::Pairs;

/// V8 lets 64 MiB of an addon's buffers pile up before it collects, and frees its own far sooner.
/// So the chunks of a stream are copied.
const LARGEST_COPIED_BYTES: usize = 1 << 20;

pub enum Value {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    Buffer(Vec<u8>),
    Array(Vec<Value>),
    /// A key that holds `Undefined` is left out.
    Object(Vec<(&'static str, Value)>),
}

/// `object! { "key": value, … }`, where a `None` leaves its key out.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::binding::value::Value::Object(vec![$(($key, $value.into())),*])
    };
}
pub(crate) use object;

impl Value {
    /// `None` as `null`, where `From` gives `undefined`.
    pub fn or_null(value: Option<impl Into<Self>>) -> Self {
        value.map_or(Self::Null, Into::into)
    }

    /// For `Object.fromEntries`, which unlike assignment takes any key, `__proto__` too.
    pub fn entries(pairs: &Pairs) -> Self {
        let entry =
            |(key, value): &(String, String)| Self::from(vec![key.as_str(), value.as_str()]);
        Self::Array(pairs.iter().map(entry).collect())
    }
}

macro_rules! convert {
    ($($from:ty => |$value:pat_param| $to:expr;)*) => {
        $(impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $to
            }
        })*
    };
}

convert! {
    () => |()| Self::Undefined;
    bool => |value| Self::Bool(value);
    f64 => |value| Self::Number(value);
    u32 => |value| Self::Number(value.into());
    u64 => |value| Self::Number(value as f64);
    i32 => |value| Self::Number(value.into());
    i64 => |value| Self::Number(value as f64);
    usize => |value| Self::Number(value as f64);
    String => |value| Self::String(value);
    &str => |value| Self::String(value.to_owned());
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Undefined, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Value {
    fn from(values: Vec<T>) -> Self {
        Self::Array(values.into_iter().map(Into::into).collect())
    }
}

impl ToNapiValue for Value {
    unsafe fn to_napi_value(env: sys::napi_env, value: Self) -> napi::Result<sys::napi_value> {
        // SAFETY: the caller vouches for `env`, which is all that these conversions ask.
        unsafe {
            match value {
                Self::Undefined => ToNapiValue::to_napi_value(env, ()),
                Self::Null => ToNapiValue::to_napi_value(env, Null),
                Self::Bool(value) => ToNapiValue::to_napi_value(env, value),
                Self::Number(value) => ToNapiValue::to_napi_value(env, value),
                Self::String(value) => ToNapiValue::to_napi_value(env, value),
                Self::Buffer(bytes) if bytes.len() <= LARGEST_COPIED_BYTES => {
                    BufferSlice::copy_from(&Env::from_raw(env), bytes).map(|copy| copy.raw())
                }
                Self::Buffer(bytes) => ToNapiValue::to_napi_value(env, Buffer::from(bytes)),
                Self::Array(values) => ToNapiValue::to_napi_value(env, values),
                Self::Object(fields) => {
                    let mut object = Object::new(&Env::from_raw(env))?;
                    for (key, value) in fields {
                        if !matches!(value, Self::Undefined) {
                            object.set_named_property(key, value)?;
                        }
                    }
                    ToNapiValue::to_napi_value(env, object)
                }
            }
        }
    }
}
