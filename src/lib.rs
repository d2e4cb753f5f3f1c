//! The native core of `@agent-relay/microsandbox`. `docs/architecture.md` is the map.

mod backoff;
mod binding;
mod budget;
mod data;
mod egress;
mod error;
mod guest;
mod provider;
mod runtime;
#[cfg(test)]
mod simulation;
mod text;
