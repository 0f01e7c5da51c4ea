//! What every other part needs, and that knows nothing of Kubernetes' components.

pub(crate) mod blocking;
pub(crate) mod file;
pub(crate) mod finding;
pub(crate) mod log;
mod secret;
pub(crate) mod text;
pub(crate) mod yaml;

pub(crate) use secret::Secret;
