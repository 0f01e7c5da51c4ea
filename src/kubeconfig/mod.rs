//! Turns files into credentials in two steps: `raw` parses a kubeconfig as it is written, and
//! `resolve` works out what a client would load from it.

mod client_files;
mod credentials;
mod dependencies;
mod files;
mod loader;
mod plugin;
mod raw;
mod resolve;
mod selected;
pub(crate) mod shown;
mod source;
mod system_roots;
#[cfg(test)]
mod tests;

pub(crate) use client_files::ClientFiles;
pub(crate) use credentials::{Credentials, Plugin};
pub(crate) use dependencies::Dependencies;
pub(crate) use files::Surroundings;
pub(crate) use loader::Loader;
pub(crate) use source::{Contexts, NoKubeconfig, Source};
