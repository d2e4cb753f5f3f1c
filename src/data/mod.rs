//! Plain data on its way to JavaScript.

mod declare;

use bytes::Bytes;

pub(crate) use declare::declare;
pub use declare::{Declare, Signature, Types, declarations, object_type};
pub use relay_macros::ToJs;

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
#[derive(Clone, Copy)]
pub struct OrNull<T>(pub Option<T>);
/// A flag that is left out unless it is set.
#[derive(Debug, PartialEq, Eq)]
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
    u16 => |value| Value::Number(value.into());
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
