//! An in-memory provider.
