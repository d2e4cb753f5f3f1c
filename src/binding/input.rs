//! Reads a caller's arguments. Every refusal names the field, and none quotes its value.

use bytes::Bytes;
use napi::bindgen_prelude::{
    BufferSlice, FromNapiValue, JsObjectValue, KeyCollectionMode, KeyConversion, KeyFilter, Object,
    Utf16String,
};
use napi::{JsValue, Unknown, ValueType};

use crate::budget::floor_to_u64;
use crate::error::{Error, Result};
use crate::provider::Pairs;

pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// A value and the path that led to it. `undefined` and `null` both count as not given.
pub struct Input<'js> {
    value: Option<Unknown<'js>>,
    kind: ValueType,
    path: String,
}

impl<'js> Input<'js> {
    pub fn new(value: Unknown<'js>) -> Self {
        Self::at(Some(value), String::new())
    }

    fn at(value: Option<Unknown<'js>>, path: String) -> Self {
        let kind = value.and_then(|value| value.get_type().ok());
        Self {
            value,
            kind: kind.unwrap_or(ValueType::Undefined),
            path,
        }
    }

    pub fn is_given(&self) -> bool {
        !matches!(self.kind, ValueType::Undefined | ValueType::Null)
    }

    pub fn is_null(&self) -> bool {
        self.kind == ValueType::Null
    }

    pub fn is_string(&self) -> bool {
        self.kind == ValueType::String
    }

    pub fn is_object(&self) -> bool {
        self.kind == ValueType::Object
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

    /// Reads the value with `read` if it was given.
    pub fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.is_given().then(|| read(self)).transpose()
    }

    /// A field of something that was not given is not given either.
    pub fn get(&self, key: &str) -> Result<Self> {
        let path = if self.path.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.path)
        };
        if !self.is_given() {
            return Ok(Self::at(None, path));
        }
        match self.object()?.get_named_property_unchecked(key) {
            Ok(value) => Ok(Self::at(Some(value), path)),
            Err(_) => Err(Error::invalid(path, "could not be read")),
        }
    }

    /// The call's `options` bag, whose fields go by their own names.
    pub fn options(&self) -> Result<Self> {
        let mut options = self.get("options")?;
        options.optional(Self::object)?;
        options.path.clear();
        Ok(options)
    }

    /// The id of the call's `handle`.
    pub fn sandbox(&self) -> Result<String> {
        self.get("handle")?.get("id")?.string()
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

    /// A path in the guest, where a `~` at the start is `home`, as in a shell.
    pub fn guest_path(&self, home: impl FnOnce() -> Option<String>) -> Result<String> {
        let path = self.string()?;
        let is_below_home = |rest: &&str| rest.is_empty() || rest.starts_with('/');
        let Some(rest) = path.strip_prefix('~').filter(is_below_home) else {
            return Ok(path);
        };
        match home().filter(|home| home.starts_with('/')) {
            Some(home) if rest.is_empty() => Ok(home),
            Some(home) => Ok(format!("{}{rest}", home.trim_end_matches('/'))),
            None => Err(self.invalid("starts with ~, and `homeDir` is not an absolute path")),
        }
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

    pub fn whole_number(&self, max: u64) -> Result<u64> {
        let number = self.number()?;
        if number.fract() != 0.0 || !(0.0..=max as f64).contains(&number) {
            return Err(self.invalid(format!("must be a whole number from 0 to {max}")));
        }
        Ok(floor_to_u64(number))
    }

    /// A whole number, or `u64::MAX` for `Infinity`.
    pub fn limit(&self) -> Result<u64> {
        match self.number()? {
            f64::INFINITY => Ok(u64::MAX),
            _ => self.whole_number(MAX_SAFE_INTEGER),
        }
    }

    pub fn u32(&self) -> Result<u32> {
        let number = self.whole_number(u32::MAX.into())?;
        Ok(u32::try_from(number).unwrap_or(u32::MAX))
    }

    /// False if not given. A loose value is refused, since `"false"` would otherwise mean yes.
    pub fn flag(&self) -> Result<bool> {
        let flag = self.optional(|flag| flag.cast(ValueType::Boolean, "must be a boolean"))?;
        Ok(flag.unwrap_or(false))
    }

    /// Whether a callback was given. It stays in JavaScript, which calls it.
    pub fn callback(&self) -> Result<bool> {
        if self.is_given() && self.kind != ValueType::Function {
            return Err(self.invalid("must be a function"));
        }
        Ok(self.is_given())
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
        if self.is_string() {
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
                read(&Self::at(Some(item), format!("{}[{index}]", self.path)))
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
        let keys = Self::at(Some(keys.to_unknown()), self.path.clone());
        let unless_symbol = |key: &Self| key.is_string().then(|| key.string()).transpose();
        let keys = keys.list(unless_symbol).map_err(|_| {
            self.invalid("has a key that contains a NUL character or a lone surrogate")
        })?;
        Ok(keys.into_iter().flatten().collect())
    }

    /// An object's own strings. Empty if not given.
    pub fn pairs(&self) -> Result<Pairs> {
        if !self.is_given() {
            return Ok(Pairs::new());
        }
        // A Map or a Set has no keys of its own, and would pass for an empty filter.
        if self.get("entries")?.kind == ValueType::Function {
            return Err(self.invalid("must be a plain object of strings"));
        }
        let pair = |key: String| Ok((key.clone(), self.get(&key)?.string()?));
        self.keys()?.into_iter().map(pair).collect()
    }

    /// Environment variables. Empty if not given.
    pub fn env(&self) -> Result<Pairs> {
        let env = self.pairs()?;
        // Such a name is not shown, since it may well be a whole `NAME=value`.
        if env
            .iter()
            .any(|(name, _)| name.is_empty() || name.contains('='))
        {
            return Err(self.invalid("has a variable whose name is empty or contains \"=\""));
        }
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
