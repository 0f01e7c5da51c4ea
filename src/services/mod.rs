//! Finds the dead pods that a Service still sends traffic to.

mod dead;
mod delete;
mod objects;
mod service;
mod survey;

pub(crate) use dead::{Dead, Fate};
pub(crate) use service::ServiceName;
pub(crate) use survey::{Failure, Survey};
