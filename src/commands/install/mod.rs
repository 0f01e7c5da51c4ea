//! `install` and `uninstall`: `inject`, applied to this node's static pods.
//!
//! `install` works out each [`change`], makes all its [`checks`] before it touches anything, and
//! then takes the [`steps`]: [`swap`] the files, wait for [`proof`], and undo what fails.

mod advice;
mod binary;
mod change;
mod checks;
mod folder;
mod interrupts;
mod proof;
mod report;
mod running;
mod steps;
mod swap;
mod uninstall;
mod view;

use std::time::Duration;

use clap::Args;

use super::{Fatal, flags::at_least, inject::InjectionFlags};
use crate::manifest::Options;
use binary::Binary;
use change::Change;
use folder::{Folder, Selection};
use interrupts::Interrupts;
use report::{Failure, say};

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

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let options = flags.injection.options()?;
    let installed = install(flags, &options, &mut Interrupts::catch()?).await;
    Ok(installed.unwrap_or_else(|refusal| {
        refusal.print();
        say("Nothing was changed.");
        1
    }))
}

pub(crate) async fn uninstall(flags: &UninstallFlags) -> Result<u8, Fatal> {
    let removed = uninstall::run(&flags.selection, &mut Interrupts::catch()?).await;
    Ok(removed.inspect_err(Failure::print).map_or(1, |()| 0))
}

/// The exit code, or a refusal that came before any file was replaced.
async fn install(
    flags: &Flags,
    options: &Options,
    interrupts: &mut Interrupts,
) -> Result<u8, Failure> {
    let folder = Folder::open(&flags.selection)?;
    let binary = Binary::own()?;
    let selected = folder.select(&flags.selection)?;
    let changes = change::work_out(&selected, &folder.pods, options, &binary.sha256())?;
    change::check_none_is_left_out(&changes, &folder.pods, &binary)?;
    for change in &changes {
        interrupts.run(check(change, &folder, flags.wait)).await?;
    }
    if flags.dry_run {
        changes.iter().for_each(|change| advice::print_difference(change, &binary));
        return Ok(0);
    }
    let steps = steps::prepare(&changes, &binary)?;
    if !steps::carry_out(steps, &binary, flags.wait, interrupts).await {
        return Ok(1);
    }
    advice::print_how_to_keep(&changes, &folder.path);
    Ok(0)
}

async fn check(change: &Change<'_>, folder: &Folder, wait: Duration) -> Result<(), Failure> {
    if let Some(bin_dir) = &change.plan.bin_dir {
        Binary::check_fits(bin_dir, &folder.path)?;
    }
    if change.alters_manifest() {
        checks::before_install(change, wait).await?;
        for warning in &change.plan.warnings {
            say(format_args!("warning: {}: {warning}", change.pod.name));
        }
    }
    Ok(())
}
