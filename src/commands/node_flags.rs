//! The flags that all commands share which change a node.

use crate::{base::log::Format, node::host::static_pods::ManifestsFlag};

#[derive(clap::Args)]
pub(super) struct NodeFlags {
    #[command(flatten)]
    pub(super) manifests: ManifestsFlag,
    /// The format of the report. Progress goes to stderr
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub(super) output: Format,
}
