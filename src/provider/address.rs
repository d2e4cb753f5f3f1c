//! How a caller names a sandbox.

use std::fmt;

use crate::error::Error;

/// What a handle says of its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub name: String,
    /// Set on a lease's handle.
    pub pass: Option<Pass>,
}

/// It goes with each call, and the guest decides whether it is still good.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    /// Only errors use it.
    pub token: u64,
    pub key: guest_protocol::Pass,
}

/// Far more than a holder's id takes.
const MAX_KEY_BYTES: usize = 256;

impl From<&str> for Address {
    fn from(name: &str) -> Self {
        let name = name.to_owned();
        Self { name, pass: None }
    }
}

impl Pass {
    /// Reads what [`Display`](fmt::Display) has written.
    pub fn parse(text: &str) -> Option<Self> {
        let (token, key) = text.split_once(':')?;
        let (token, key) = (token.parse().ok()?, key.to_owned());
        (1..=MAX_KEY_BYTES)
            .contains(&key.len())
            .then_some(Self { token, key })
    }

    pub fn lost(&self, name: &str) -> Error {
        let (name, token) = (name.to_owned(), self.token);
        Error::LeaseLost { name, token }
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, text: &mut fmt::Formatter) -> fmt::Result {
        write!(text, "{}:{}", self.token, self.key)
    }
}
