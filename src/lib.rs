//! The native core of `@agent-relay/microsandbox`. `docs/architecture.md` is the map.

mod binding;
mod budget;
mod drain;
mod egress;
mod error;
mod gate;
mod guest;
mod provider;
mod registry;
mod runtime;
#[cfg(test)]
mod simulation;
mod text;
