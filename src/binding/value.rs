//! Makes JavaScript values of plain data.

use napi::bindgen_prelude::{Buffer, BufferSlice, JsObjectValue, Null, Object, ToNapiValue};
use napi::{Env, JsValue, sys};

use crate::data::Value;

/// V8 lets 64 MiB of an addon's buffers pile up before it collects, and frees its own far sooner.
/// So the chunks of a stream are copied.
const LARGEST_COPIED_BYTES: usize = 1 << 20;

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
