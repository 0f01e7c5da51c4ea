//! `renew`, which keeps a node's certificates valid.

use std::{
    convert::Infallible,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use rustls::pki_types::DnsName;

use super::{Fatal, node_flags::NodeFlags, output};
use crate::{
    base::{Secret, file, flags::at_least, log::Format, yaml},
    cluster,
    node::{
        apply::{self, Report, Request},
        host::progress::{Failure, say},
        inventory::cluster::Settings,
        plan::{Policy, Undo, YEAR},
    },
};

const EXAMPLES: &str = "\
Examples, as root on any node:
  Renew what is due or has expired, and restart the programs that loaded the old certificates
    kube-authprobe renew
  See what a renewal two months ahead would do
    kube-authprobe renew --expires-within 60d --dry-run
  Give the CAs ten more years; run it on each control-plane node in turn
    kube-authprobe renew --extend-ca
  Revive a worker, with a token from `kubeadm token create --ttl 10m`
    kube-authprobe renew --token TOKEN

It exits 0 if nothing is left to do afterwards. Otherwise it exits 1, and says what is left.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// Renew what expires within this time [default: 30 days, or a third of its validity period if that is less]
    #[arg(long, env = "AUTHPROBE_EXPIRES_WITHIN", value_name = "DURATION", value_parser = at_least::<0>)]
    expires_within: Option<Duration>,
    /// Make new certificates valid for this long, and renew those with a shorter validity period
    #[arg(long, env = "AUTHPROBE_VALID_FOR", value_name = "DURATION", value_parser = at_least::<1000>)]
    valid_for: Option<Duration>,
    /// Read certificateValidityPeriod from this kubeadm configuration [default: the cluster's]
    #[arg(long, env = "AUTHPROBE_KUBEADM_CONFIG", value_name = "FILE")]
    kubeadm_config: Option<PathBuf>,
    /// Add this DNS name or IP address to the apiserver's certificate, and to certSANs
    #[arg(long, env = "AUTHPROBE_ADD_SAN", value_name = "NAME", value_delimiter = ',', value_parser = subject_name)]
    add_san: Vec<String>,
    /// Sign each CA with under five years left again, with the same key, for ten years
    #[arg(long, env = "AUTHPROBE_EXTEND_CA")]
    extend_ca: bool,
    /// Use this bootstrap token to request kubelet's certificate, on a node without the CA's key
    #[arg(long, env = "AUTHPROBE_TOKEN", hide_env_values = true, value_name = "TOKEN", value_parser = secret)]
    token: Option<Secret>,
    /// Restore the certificates and keys of the latest backup
    #[arg(long, env = "AUTHPROBE_UNDO")]
    undo: bool,
    /// Do not trust a clock that is not synchronised. The timer gives this flag
    #[arg(long, env = "AUTHPROBE_UNATTENDED")]
    unattended: bool,
    /// Say what would be done, but change nothing
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    node: NodeFlags,
}

fn secret(text: &str) -> Result<Secret, Infallible> {
    Ok(Secret::new(text))
}

/// Returns the name in the form in which it is compared and stored.
fn subject_name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    match DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)) {
        Ok(_) => Ok(name),
        Err(_) => Err("expected a DNS name or an IP address, without a scheme or a port"),
    }
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let signs = flags.extend_ca || flags.token.is_some() || !flags.add_san.is_empty();
    if flags.undo && (signs || flags.valid_for.is_some() || flags.expires_within.is_some()) {
        return Err(Fatal::Usage(
            "--undo cannot be combined with a flag that asks for a renewal".into(),
        ));
    }
    let manifests = &flags.node.manifests.folder;
    let mut report = Report::default();
    match policy(flags) {
        Ok(policy) => {
            let request =
                Request { manifests, policy, token: flags.token.as_ref(), dry_run: flags.dry_run };
            report = apply::run(&request).await;
        }
        Err(failure) => report.fail(&failure),
    }
    if report.changed && !flags.dry_run {
        // The renewal itself has succeeded or failed whatever becomes of this.
        if let Err(why) = cluster::report::refresh(manifests).await {
            say(format_args!(
                "warning: the report on this node's Node object was not refreshed: {why}"
            ));
        }
    }
    output::print(&match flags.node.output {
        Format::Json => format!("{:#}\n", serde_json::json!(report)),
        Format::Text => text(&report, flags),
    });
    Ok(u8::from(!report.errors.is_empty()))
}

fn policy(flags: &Flags) -> Result<Policy, Failure> {
    let seconds = |duration: Duration| duration.as_secs().cast_signed();
    let mut names = flags.add_san.clone();
    names.sort();
    names.dedup();
    Ok(Policy {
        expires_within: flags.expires_within.map(seconds),
        valid_for: flags.valid_for.map(seconds),
        configured_validity: flags.kubeadm_config.as_deref().map(validity_in).transpose()?,
        names,
        extends_ca: flags.extend_ca,
        is_unattended: flags.unattended,
        has_token: flags.token.is_some(),
        undo: if flags.undo { Undo::Asked } else { Undo::NotAsked },
        ..Policy::default()
    })
}

fn validity_in(path: &Path) -> Result<i64, Failure> {
    let bytes = file::read(path, 1 << 20).map_err(Failure::to("read", path))?;
    let text = yaml::decode(&bytes).map_err(|why| Failure::in_file(path)(why.detail))?;
    Ok(Settings::parse(&text).map_err(Failure::in_file(path))?.validity.unwrap_or(YEAR))
}

fn text(report: &Report, flags: &Flags) -> String {
    if !report.changed && report.errors.is_empty() {
        return "Nothing is due, and no program has old credentials loaded.\n".into();
    }
    let verbs = match (flags.dry_run, flags.undo) {
        (false, false) => ["Renewed", "Updated", "Restarted"],
        (false, true) => ["Restored", "Updated", "Restarted"],
        (true, false) => ["Would renew", "Would update", "Would restart"],
        (true, true) => ["Would restore", "Would update", "Would restart"],
    };
    let lists = verbs.into_iter().zip([&report.renewed, &report.updated, &report.restarted]);
    let lists = lists.filter(|(_, names)| !names.is_empty());
    let mut text: String =
        lists.map(|(verb, names)| format!("{verb} {}.\n", names.join(", "))).collect();
    if let Some(expiry) = &report.expires {
        text += &format!("The first of these certificates expires at {expiry}.\n");
    }
    if flags.undo && report.changed {
        text += "A name that --add-san has put into certSANs stays there. If the timer is \
                 installed, it renews a certificate that is due again within an hour.\n";
    }
    text
}
