//! `inject`: reads manifests, prints them with the sidecar added, and describes each change on
//! stderr.

mod flags;

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};

pub(crate) use flags::InjectionFlags;

use super::Fatal;
use crate::{
    base::{file, text},
    manifest::{self, Error, HandEdit, Injected, Manifest, Mode, Options, Plan},
};

const EXAMPLES: &str = "\
If the manifest already has the sidecar, any option that you do not give keeps its value.

Examples:
  See what a static pod would become:
    kube-authprobe inject /etc/kubernetes/manifests/kube-scheduler.yaml
  Make a patch for kubeadm, to use on many nodes:
    kube-authprobe inject kube-scheduler.yaml --output patch > kube-scheduler-authprobe+json.yaml
  Guard a second scheduler:
    kubectl kustomize . | kube-authprobe inject - --image REF | kubectl apply -f -
  Give the sidecar flags of your own:
    kube-authprobe inject kube-scheduler.yaml -- --interval=10s
  Take the sidecar out again:
    kube-authprobe inject injected.yaml --remove";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// A file of manifests in YAML or JSON, or - for standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    injection: InjectionFlags,
    /// What to print
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "manifest")]
    output: Output,
    /// Remove the sidecar, and restore the fields that it replaced
    #[arg(long, env = "AUTHPROBE_REMOVE")]
    remove: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    /// The input, with the sidecar added
    Manifest,
    /// The change to one pod, as a JSON patch for kubeadm
    Patch,
}

/// What goes to stdout, and the lines that go to stderr.
struct Printed {
    text: String,
    notes: Vec<String>,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let options = flags.injection.options()?;
    if flags.remove && flags.output == Output::Patch {
        return Err(Fatal::Usage(
            "--remove prints manifests, not a patch: leave --output out".into(),
        ));
    }
    let (path, output, remove) = (flags.file.clone(), flags.output, flags.remove);
    // Reading and writing may wait for a pipe, and an interrupt must still end the command.
    let filter = tokio::task::spawn_blocking(move || {
        let printed = read(&path).and_then(|manifest| match remove {
            true => removed(&manifest),
            false => injected(&manifest, &options, output),
        });
        let name =
            if path == Path::new("-") { "standard input".into() } else { path.to_string_lossy() };
        printed.map_err(|error| error.within(name)).and_then(print)
    });
    match filter.await.map_err(io::Error::other)? {
        Ok(()) => Ok(0),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            Ok(1)
        }
    }
}

/// Injects the sidecar. Files that the pods mount by hostPath are read from this machine.
fn inject(manifest: &Manifest, options: &Options) -> Result<Injected, Error> {
    let read_host = |path: &Path| match file::read(path, manifest::LIMIT) {
        Ok(content) => Ok(content.to_vec()),
        Err(why) => Err(why.to_string()),
    };
    manifest.inject(options, &read_host)
}

/// Reads one byte past the limit at most, which is enough to refuse the input.
fn read(path: &Path) -> Result<Manifest, Error> {
    let input = if path == Path::new("-") {
        Ok(Box::new(io::stdin()) as Box<dyn Read>)
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = input.and_then(|input| input.take(manifest::LIMIT + 1).read_to_end(&mut bytes));
    read.map_err(|error| Error::new(format!("cannot be read: {error}")))?;
    Manifest::parse(&bytes)
}

fn injected(manifest: &Manifest, options: &Options, output: Output) -> Result<Printed, Error> {
    let Injected { text, plans } = inject(manifest, options)?;
    let mut notes: Vec<_> = plans.iter().flat_map(describe).collect();
    let left = manifest.pods().into_iter().map(|pod| pod.to_string());
    let guarded: BTreeSet<_> = plans.iter().map(|plan| &plan.pod).collect();
    notes.extend(
        left.filter(|pod| !guarded.contains(pod))
            .map(|pod| format!("{pod}: no container to guard; left as it is")),
    );
    match (output, &plans[..]) {
        (Output::Manifest, _) => Ok(Printed { text, notes }),
        (Output::Patch, [plan]) => {
            notes.extend(
                fleet_warnings(plan).into_iter().map(|warning| format!("warning: {warning}")),
            );
            Ok(Printed { text: format!("{:#}\n", plan.patch), notes })
        }
        (Output::Patch, _) => Err(Error::new(format!(
            "has {} pods to guard, but --output patch works on only one",
            plans.len()
        ))),
    }
}

/// Warnings about a patch, which is made on one node but applied on many.
fn fleet_warnings(plan: &Plan) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.mode == Mode::Probe {
        warnings.push(format!(
            "a node that gets this patch without the sidecar's {} will have {} restarted again \
             and again; for a fleet, use --mode signal",
            if plan.bin_dir.is_some() { "binary" } else { "image" },
            plan.process
        ));
    }
    let address = plan.flags.target_health.as_ref().and_then(|health| health.server.address());
    if let Some(address) = address.filter(|ip| !ip.is_loopback() && !ip.is_unspecified()) {
        warnings.push(format!(
            "this patch asks {address} for the client's health, so it fits only that node"
        ));
    }
    if !plan.is_first_container {
        warnings.push(format!(
            "this patch fits only a pod with the same containers before {}",
            text::sanitize(&plan.container)
        ));
    }
    warnings
}

fn describe(plan: &Plan) -> Vec<String> {
    let credentials = plan
        .kubeconfig
        .as_ref()
        .map_or("its service account".into(), |path| path.to_string_lossy());
    let binary = plan.bin_dir.as_ref().map(|folder| {
        format!("; the node needs the static binary at {}/kube-authprobe", folder.display())
    });
    let summary = format!(
        "{}: guards container {} with {credentials}, in mode {}, on port {}{}",
        plan.pod,
        plan.container,
        plan.mode.name(),
        plan.address.port(),
        binary.unwrap_or_default()
    );
    let undone = plan.hand_edit.iter().filter(|edit| edit.is_certain).map(undone_edit);
    let warnings = plan.warnings.iter().cloned().chain(undone);
    let warnings = warnings.map(|warning| format!("warning: {}: {warning}", plan.pod));
    [summary].into_iter().chain(warnings).collect()
}

fn undone_edit(edit: &HandEdit) -> String {
    let advice = if edit.flags.is_empty() { "" } else { "; to keep a flag, give it after --" };
    format!("this undoes manual changes to the sidecar: {}{advice}", edit.lines.join(", "))
}

fn removed(manifest: &Manifest) -> Result<Printed, Error> {
    let removed = manifest.remove()?;
    let mut notes: Vec<_> =
        removed.pods.iter().map(|pod| format!("{pod}: took the sidecar out")).collect();
    if notes.is_empty() {
        notes.push("no pod has the sidecar; the input is left as it is".into());
    }
    Ok(Printed { text: removed.text, notes })
}

/// A failed write is an error, as half a manifest may still be a valid one.
fn print(Printed { text, notes }: Printed) -> Result<(), Error> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| Error::new(format!("cannot write to standard output: {error}")))?;
    for note in notes {
        let _ = writeln!(io::stderr(), "{}", text::one_line(&note));
    }
    Ok(())
}
