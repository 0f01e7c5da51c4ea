//! `inject`

use super::Fatal;

#[derive(clap::Args)]
pub(crate) struct Flags {}

pub(crate) async fn run(_: &Flags) -> Result<u8, Fatal> {
    Err(Fatal::Usage("not built yet".into()))
}
