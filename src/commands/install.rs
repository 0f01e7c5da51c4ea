//! `install` and `uninstall`, which work on this node's static pods.

use std::time::Duration;

use clap::{Args, ValueEnum, builder::PossibleValue};

use super::{Fatal, inject::InjectionFlags};
use crate::{
    base::flags::at_least,
    node::{
        install::{self, Request},
        interrupts::Interrupts,
        progress::{Failure, say},
        static_pods::ManifestsFlag,
        uninstall,
    },
    process::command_line::Component,
};

const EXAMPLES: &str = "\
Examples:
  Protect both components; run it again to verify the node, or to upgrade the sidecar
    kube-authprobe install
  Only log what the sidecar would do
    kube-authprobe install --mode observe
  See the change to one manifest, and make none
    kube-authprobe install kube-scheduler --mode signal --dry-run
  Give the sidecar a flag
    kube-authprobe install kube-scheduler -- --metrics-listen=:10280";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Make the checks and print the difference, but change nothing
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    /// How long each component has to prove itself before its change is undone
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", default_value = "2m", value_parser = at_least::<1000>)]
    wait: Duration,
    #[command(flatten)]
    injection: InjectionFlags,
}

#[derive(Args)]
pub(crate) struct UninstallFlags {
    #[command(flatten)]
    selection: Selection,
}

#[derive(Args)]
struct Selection {
    /// The components to work on [default: whichever of the two this node has]
    #[arg(value_name = "COMPONENT")]
    components: Vec<Component>,
    #[command(flatten)]
    manifests: ManifestsFlag,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let request = Request {
        manifests: &flags.selection.manifests.folder,
        components: &flags.selection.components,
        options: flags.injection.options()?,
        dry_run: flags.dry_run,
        wait: flags.wait,
    };
    let proved =
        install::run(&request, &mut Interrupts::catch()?).await.unwrap_or_else(|refusal| {
            refusal.print();
            say("Nothing was changed.");
            false
        });
    Ok(u8::from(!proved))
}

pub(crate) async fn uninstall(flags: &UninstallFlags) -> Result<u8, Fatal> {
    let Selection { components, manifests } = &flags.selection;
    let removed = uninstall::run(&manifests.folder, components, &mut Interrupts::catch()?).await;
    Ok(removed.inspect_err(Failure::print).map_or(1, |()| 0))
}

impl ValueEnum for Component {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    /// kubeadm's commands leave out the `kube-`, so that is accepted too.
    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).alias(self.name().trim_start_matches("kube-")))
    }
}
