//! `install` and `uninstall`

use super::Fatal;

#[derive(clap::Args)]
pub(crate) struct Flags {}

pub(crate) async fn run(_: &Flags) -> Result<u8, Fatal> {
    Err(Fatal::Usage("not built yet".into()))
}

#[derive(clap::Args)]
pub(crate) struct UninstallFlags {}

pub(crate) async fn uninstall(_: &UninstallFlags) -> Result<u8, Fatal> {
    Err(Fatal::Usage("not built yet".into()))
}
