//! Plain data on its way to JavaScript.

use bytes::Bytes;
use napi::bindgen_prelude::{Buffer, BufferSlice, JsObjectValue, Null, Object, ToNapiValue};
use napi::{Env, JsValue, sys};

use super::declare::{Declare, declare};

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
    /// Only as the whole result of a call.
    Resource(u32),
    /// A key that holds `Undefined` is left out.
    Object(Vec<(&'static str, Value)>),
}

pub trait ToJs: Declare {
    fn to_js(self) -> Value;
}

/// `None` as `null`, where a bare one is `undefined`.
pub struct OrNull<T>(pub Option<T>);
/// A flag that is left out unless it is set.
pub struct IfTrue(pub bool);

declare!("unknown": Value);
declare!("{} | null": OrNull<T>);
declare!("true | undefined": IfTrue);
declare!("[string, string]": (String, String));

macro_rules! convert {
    ($($from:ty => |$value:pat_param| $to:expr;)*) => {
        $(impl ToJs for $from {
            fn to_js(self) -> Value {
                let $value = self;
                $to
            }
        })*
    };
}

convert! {
    Value => |value| value;
    () => |()| Value::Undefined;
    bool => |value| Value::Bool(value);
    f64 => |value| Value::Number(value);
    u8 => |value| Value::Number(value.into());
    u32 => |value| Value::Number(value.into());
    u64 => |value| Value::Number(value as f64);
    i64 => |value| Value::Number(value as f64);
    usize => |value| Value::Number(value as f64);
    std::time::Duration => |time| Value::Number(time.as_secs_f64() * 1000.0);
    String => |value| Value::String(value);
    &str => |value| Value::String(value.to_owned());
    Bytes => |bytes| Value::Buffer(bytes.into());
    IfTrue => |flag| flag.0.then_some(true).to_js();
    // For `Object.fromEntries`, which unlike assignment takes any key, `__proto__` too.
    (String, String) => |(key, value)| vec![key, value].to_js();
}

impl<T: ToJs> ToJs for Box<T> {
    fn to_js(self) -> Value {
        (*self).to_js()
    }
}

impl<T: ToJs> ToJs for Option<T> {
    fn to_js(self) -> Value {
        self.map_or(Value::Undefined, T::to_js)
    }
}

impl<T: ToJs> ToJs for OrNull<T> {
    fn to_js(self) -> Value {
        self.0.map_or(Value::Null, T::to_js)
    }
}

impl<T: ToJs> ToJs for Vec<T> {
    fn to_js(self) -> Value {
        Value::Array(self.into_iter().map(T::to_js).collect())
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
                Self::Resource(id) => ToNapiValue::to_napi_value(env, id),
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
