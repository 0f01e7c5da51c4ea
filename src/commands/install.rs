//! `install` and `uninstall`, which work on this node's static pods.

use std::time::Duration;

use clap::{Args, ValueEnum, builder::PossibleValue};

use super::{Fatal, inject::InjectionFlags, node_flags::NodeFlags, output};
use crate::{
    base::{flags::at_least, log::Format},
    cluster,
    node::{
        host::{interrupts::Interrupts, progress::say},
        install::{self, Report, Request, TimerChoice, uninstall},
    },
    process::command_line::Component,
};

const EXAMPLES: &str = "\
Examples:
  Protect both components, with metrics; run it again to verify, restore or upgrade the sidecar
    kube-authprobe install --metrics
  Also renew the certificates and restore the sidecars every hour; this works on a worker too
    kube-authprobe install --timer
  Only log what the sidecar would do
    kube-authprobe install --mode observe
  Preview the change to one manifest
    kube-authprobe install kube-scheduler --dry-run
  Pass a flag to the sidecar
    kube-authprobe install kube-scheduler -- --interval=10s";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    /// Also enable a systemd timer that runs renew, install and scan --report every hour
    #[arg(long, env = "AUTHPROBE_TIMER")]
    timer: bool,
    /// Enable the hourly timer without adding any sidecar
    #[arg(long, env = "AUTHPROBE_TIMER_ONLY")]
    timer_only: bool,
    /// Only restore sidecars that were installed before, and do not repeat a change that failed. The timer uses this flag
    #[arg(long, env = "AUTHPROBE_RECORDED")]
    recorded: bool,
    /// Run the checks and print a diff of each manifest, but change nothing
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    /// How long to wait for a trial pod, and for a new sidecar to work before the change is undone
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", default_value = "2m", value_parser = at_least::<1000>)]
    wait: Duration,
    #[command(flatten)]
    injection: InjectionFlags,
}

#[derive(Args)]
pub(crate) struct UninstallFlags {
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Args)]
struct CommonFlags {
    /// The components to work on [default: each of the two that this node has]
    #[arg(value_name = "COMPONENT")]
    components: Vec<Component>,
    #[command(flatten)]
    node: NodeFlags,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let request = Request {
        manifests: &flags.common.node.manifests.folder,
        components: &flags.common.components,
        options: flags.injection.options()?,
        recorded: flags.recorded,
        timer: match (flags.timer_only, flags.timer) {
            (true, _) => TimerChoice::Alone,
            (false, true) => TimerChoice::WithSidecars,
            (false, false) => TimerChoice::None,
        },
        dry_run: flags.dry_run,
        wait: flags.wait,
    };
    let report = install::run(&request, &mut Interrupts::catch()?).await;
    Ok(finish(&report, flags.common.node.output))
}

pub(crate) async fn uninstall(flags: &UninstallFlags) -> Result<u8, Fatal> {
    let CommonFlags { components, node: NodeFlags { manifests, output } } = &flags.common;
    let report = uninstall::run(&manifests.folder, components, &mut Interrupts::catch()?).await;
    if report.removed_timer
        && let Err(why) = cluster::report::remove(&manifests.folder).await
    {
        say(format_args!(
            "warning: this node's Node object may still have the condition CredentialProblem: {why}"
        ));
    }
    Ok(finish(&report, *output))
}

/// Prints the report, and returns the exit code.
fn finish(report: &Report, format: Format) -> u8 {
    match format {
        Format::Json => output::print(&format!("{:#}\n", serde_json::json!(report))),
        Format::Text => {
            for component in &report.components {
                output::print(&format!("{}: {}\n", component.name, component.detail));
                component.difference.iter().for_each(|line| output::print(&format!("{line}\n")));
            }
        }
    }
    u8::from(!report.errors.is_empty())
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
