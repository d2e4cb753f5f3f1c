//! Reads a caller's arguments. Every refusal names the field, and none quotes its value.

use std::cell::OnceCell;

use bytes::Bytes;
use napi::bindgen_prelude::{
    BufferSlice, FromNapiValue, JsObjectValue, KeyCollectionMode, KeyConversion, KeyFilter, Object,
    Utf16String,
};
use napi::{JsValue, Unknown, ValueType, sys};

use super::call::Caller;
use super::{unknown_options, warnings};
use crate::budget::{Budget, floor_to_u64};
use crate::data::{Declare, declare};
use crate::error::{Error, Result};
use crate::provider::{Address, Pairs};

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub trait FromJs: Declare + Sized {
    fn read(input: &Input) -> Result<Self>;

    /// For a struct: its fields, from an object that may hold others.
    fn read_fields(input: &Input) -> Result<Self> {
        Self::read(input)
    }

    fn keys() -> Vec<&'static str> {
        Vec::new()
    }
}

/// An option that only JavaScript acts on, or nobody: whether it was given.
pub struct Given(pub bool);

declare!("number": Budget);
declare!("{}": Result<T>);
declare!("unknown | undefined": Given);

macro_rules! read_with {
    ($($type:ty => $read:expr;)*) => {
        $(impl FromJs for $type {
            fn read(input: &Input) -> Result<Self> {
                $read(input)
            }
        })*
    };
}

read_with! {
    () => |_| Ok(());
    Given => |input: &Input| Ok(Given(input.is_given()));
    bool => Input::flag;
    f64 => Input::number;
    u8 => |input: &Input| input.whole_number(u8::MAX);
    u32 => |input: &Input| input.whole_number(u32::MAX);
    u64 => |input: &Input| input.whole_number(MAX_SAFE_INTEGER);
    Budget => |input: &Input| input.number().map(Budget::from_ms);
    String => Input::string;
}

impl<T: FromJs> FromJs for Option<T> {
    fn read(input: &Input) -> Result<Self> {
        optional(T::read)(input)
    }
}

impl<T: FromJs> FromJs for Vec<T> {
    fn read(input: &Input) -> Result<Self> {
        input.list(T::read)
    }
}

/// A refusal is kept for whoever turns out to need the value.
impl<T: FromJs> FromJs for Result<T> {
    fn read(input: &Input) -> Result<Self> {
        Ok(input.leniently(T::read))
    }

    fn keys() -> Vec<&'static str> {
        T::keys()
    }
}

/// Reads a value with `read` if it was given.
pub fn optional<'js, T>(
    read: impl Fn(&Input<'js>) -> Result<T>,
) -> impl Fn(&Input<'js>) -> Result<Option<T>> {
    move |input| input.is_given().then(|| read(input)).transpose()
}

/// Where values come from.
pub struct Origin<'js> {
    pub caller: Caller,
    /// The method, as a warning names it.
    pub owner: (&'static str, &'static str),
    /// An array in which JavaScript keeps the call's callbacks.
    pub callbacks: Option<Object<'js>>,
    /// Set once a lease's handle has been read.
    pub tenant: OnceCell<Address>,
}

/// A value and the path that led to it. `undefined` and `null` both count as not given.
pub struct Input<'js> {
    pub origin: &'js Origin<'js>,
    pub value: Option<Unknown<'js>>,
    pub kind: ValueType,
    pub path: String,
}

impl<'js> Input<'js> {
    pub fn new(origin: &'js Origin<'js>, value: Option<Unknown<'js>>, path: String) -> Self {
        let kind = value.and_then(|value| value.get_type().ok());
        let kind = kind.unwrap_or(ValueType::Undefined);
        Self {
            origin,
            value,
            kind,
            path,
        }
    }

    fn at(&self, value: Option<Unknown<'js>>, path: String) -> Self {
        Self::new(self.origin, value, path)
    }

    pub fn is_given(&self) -> bool {
        !matches!(self.kind, ValueType::Undefined | ValueType::Null)
    }

    pub fn is_array(&self) -> bool {
        self.value
            .is_some_and(|value| value.is_array().unwrap_or(false))
    }

    pub fn is_truthy(&self) -> bool {
        self.value
            .is_some_and(|value| value.coerce_to_bool().unwrap_or(false))
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(&self.path, problem)
    }

    /// A field of something that was not given is not given either.
    pub fn get(&self, key: &str) -> Result<Self> {
        let path = if self.path.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.path)
        };
        if !self.is_given() {
            return Ok(self.at(None, path));
        }
        match self.object()?.get_named_property_unchecked(key) {
            Ok(value) => Ok(self.at(Some(value), path)),
            Err(_) => Err(Error::invalid(path, "could not be read")),
        }
    }

    pub fn field<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        read(&self.get(key)?)
    }

    /// A bag of options. The fields of a call's own, and of its workspace's, go by their bare names.
    pub fn options<T: FromJs>(&self) -> Result<T> {
        optional(Self::object)(self)?;
        let path =
            Some(&self.path).filter(|path| !matches!(path.as_str(), "options" | "workspace"));
        let options = self.at(self.value, path.cloned().unwrap_or_default());
        unknown_options::check(&options, &T::keys())?;
        T::read_fields(&options)
    }

    /// What a getter throws during `read` does not become the call's error.
    pub fn leniently<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        read(self).inspect_err(|_| self.clear_exception())
    }

    pub fn clear_exception(&self) {
        if let Some(value) = self.value {
            let env = value.value().env;
            // SAFETY: the value's environment is live, and this is its thread.
            unsafe { sys::napi_get_and_clear_last_exception(env, &mut std::ptr::null_mut()) };
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.object()
            .is_ok_and(|object| object.has_named_property(key).unwrap_or(false))
    }

    /// Any string. A lone surrogate becomes U+FFFD.
    pub fn loose_string(&self) -> Result<String> {
        self.cast(ValueType::String, "must be a string")
    }

    /// A string that reaches the guest or the backend unchanged.
    pub fn string(&self) -> Result<String> {
        let text = self.unicode()?;
        if text.contains('\0') {
            return Err(self.invalid("must not contain a NUL character"));
        }
        Ok(text)
    }

    pub fn filled_string(&self) -> Result<String> {
        let text = self.string()?;
        if text.is_empty() {
            return Err(self.invalid("must not be empty"));
        }
        Ok(text)
    }

    fn unicode(&self) -> Result<String> {
        let text = self.loose_string()?;
        if text.contains(char::REPLACEMENT_CHARACTER) {
            // This conversion fails on a lone surrogate, and only on that.
            let problem = "must not contain a lone surrogate";
            let units: Utf16String = self.cast(ValueType::String, problem)?;
            String::from_utf16(&units).map_err(|_| self.invalid(problem))?;
        }
        Ok(text)
    }

    pub fn number(&self) -> Result<f64> {
        self.cast(ValueType::Number, "must be a number")
    }

    fn whole_number<T: Copy + Into<u64> + TryFrom<u64>>(&self, max: T) -> Result<T> {
        let (number, max) = (self.number()?, max.into());
        let is_allowed = number.fract() == 0.0 && (0.0..=max as f64).contains(&number);
        let whole = T::try_from(floor_to_u64(number))
            .ok()
            .filter(|_| is_allowed);
        whole.ok_or_else(|| self.invalid(format!("must be a whole number from 0 to {max}")))
    }

    /// A whole number, or `u64::MAX` for `Infinity`.
    pub fn limit(&self) -> Result<u64> {
        match self.number()? {
            f64::INFINITY => Ok(u64::MAX),
            _ => self.whole_number(MAX_SAFE_INTEGER),
        }
    }

    /// False if not given. A loose value is refused, since `"false"` would otherwise mean yes.
    pub fn flag(&self) -> Result<bool> {
        let flag = optional(|flag| flag.cast(ValueType::Boolean, "must be a boolean"))(self)?;
        Ok(flag.unwrap_or(false))
    }

    /// A copy of a Buffer's bytes, or a string's UTF-8, so that later changes are not sent.
    pub fn bytes(&self, limit_bytes: usize) -> Result<Bytes> {
        let check_size = |bytes| {
            let field = self.path.clone();
            (bytes <= limit_bytes).then_some(()).ok_or(Error::TooLarge {
                field,
                bytes,
                limit_bytes,
            })
        };
        if self.kind == ValueType::String {
            let text = self.unicode()?;
            return check_size(text.len()).map(|()| text.into());
        }
        let problem = "must be a string or a Buffer";
        if !self
            .value
            .is_some_and(|value| value.is_buffer().unwrap_or(false))
        {
            return Err(self.invalid(problem));
        }
        let bytes: BufferSlice<'_> = self.cast(ValueType::Object, problem)?;
        check_size(bytes.len()).map(|()| Bytes::copy_from_slice(&bytes))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.is_array() {
            return Err(self.invalid("must be an array"));
        }
        let array = self.object()?;
        let unreadable = |_| self.invalid("could not be read");
        (0..array.get_array_length().map_err(unreadable)?)
            .map(|index| {
                let item = array.get_element(index).map_err(unreadable)?;
                read(&self.at(Some(item), format!("{}[{index}]", self.path)))
            })
            .collect()
    }

    /// An object's own enumerable string keys.
    pub fn keys(&self) -> Result<Vec<String>> {
        let keys = self.object()?.get_all_property_names(
            KeyCollectionMode::OwnOnly,
            KeyFilter::Enumerable,
            KeyConversion::NumbersToStrings,
        );
        let keys = keys.map_err(|_| self.invalid("could not be read"))?;
        let keys = self.at(Some(keys.to_unknown()), self.path.clone());
        let unless_symbol = |key: &Self| {
            (key.kind == ValueType::String)
                .then(|| key.string())
                .transpose()
        };
        let keys = keys.list(unless_symbol).map_err(|_| {
            self.invalid("has a key that contains a NUL character or a lone surrogate")
        })?;
        Ok(keys.into_iter().flatten().collect())
    }

    /// An object's own strings. Empty if not given.
    pub fn pairs(&self) -> Result<Pairs> {
        self.pairs_where(|_| true)
    }

    fn pairs_where(&self, counts: impl Fn(&Self) -> bool) -> Result<Pairs> {
        if !self.is_given() {
            return Ok(Pairs::new());
        }
        // A Map or a Set has no keys of its own, and would pass for an empty filter.
        if self.get("entries")?.kind == ValueType::Function {
            return Err(self.invalid("must be a plain object of strings"));
        }
        let mut pairs = Pairs::new();
        for key in self.keys()? {
            if let Some(value) = Some(self.get(&key)?).filter(&counts) {
                pairs.push((key, value.string()?));
            }
        }
        Ok(pairs)
    }

    /// Environment variables. Empty if not given.
    pub fn env(&self) -> Result<Pairs> {
        let env = self.checked_env(self.pairs()?)?;
        warnings::env_for_a_shell(self, &env);
        Ok(env)
    }

    /// Those that have no value are left out, as Node's `spawn` does.
    pub fn sparse_env(&self) -> Result<Pairs> {
        self.checked_env(self.pairs_where(Self::is_given)?)
    }

    fn checked_env(&self, env: Pairs) -> Result<Pairs> {
        // Such a name is not shown, since it may well be a whole `NAME=value`.
        if env
            .iter()
            .any(|(name, _)| name.is_empty() || name.contains('='))
        {
            return Err(self.invalid("has a variable whose name is empty or contains \"=\""));
        }
        warnings::env(self, &env);
        Ok(env)
    }

    fn object(&self) -> Result<Object<'js>> {
        self.cast(ValueType::Object, "must be an object")
    }

    fn cast<T: FromNapiValue>(&self, kind: ValueType, problem: &str) -> Result<T> {
        let value = self.value.filter(|_| self.kind == kind);
        let cast = value.and_then(|value| T::from_unknown(value).ok());
        cast.ok_or_else(|| self.invalid(problem))
    }
}
