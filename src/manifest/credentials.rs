//! Which kubeconfig the target loads, and what the sidecar must mount to see the same.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    error::{Error, refuse},
    json::Fields,
    mounts::{Mount, Mounts},
    options::Options,
    record::FOLDER_VOLUME,
    target::Target,
};
use crate::{
    base::{path::clean, text},
    kubeconfig::Dependencies,
    process::command_line::Kubeconfig,
};

/// The value of `--target-kubeconfig` that stands for the pod's service account.
const IN_CLUSTER: &str = "in-cluster";
/// Where a container has its service account's token and CA.
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const ASK_FOR_KUBECONFIG: &str =
    "name the kubeconfig with --target-kubeconfig PATH, or --target-kubeconfig in-cluster";

/// Reads a file by its path in the target's container.
pub(super) type Read<'a> = &'a dyn Fn(&Path) -> Result<Vec<u8>, String>;

#[derive(Default)]
pub(super) struct Credentials {
    /// The kubeconfig's path in the container. `None` means that the target uses the pod's service
    /// account.
    pub(super) kubeconfig: Option<PathBuf>,
    /// The sidecar's `volumeMounts`.
    pub(super) mounts: Vec<Value>,
    /// The volume that `--mount-folder` adds.
    pub(super) volume: Option<Value>,
    /// Whether the credentials are known to be for the cluster that the pod runs in, so that Events
    /// can name the pod. A hosted control plane's credentials are for the tenant's cluster instead.
    pub(super) reach_own_cluster: bool,
    pub(super) warnings: Vec<String>,
}

impl Credentials {
    pub(super) fn of(
        target: &Target<'_>,
        mounts: &Mounts,
        options: &Options,
        read: Read<'_>,
    ) -> Result<Self, Error> {
        let Some(kubeconfig) = kubeconfig(target, options, read)? else {
            return Self::of_service_account(target, mounts, options);
        };
        let Some(own_mount) = mounts.holding(&kubeconfig) else {
            return refuse(format!(
                "the kubeconfig {} is in none of the container's mounts, so the sidecar cannot see it: \
                 put it in a volume, or {ASK_FOR_KUBECONFIG}",
                shown(&kubeconfig)
            ));
        };
        // A kubeconfig that lies on the node is for the cluster that the node belongs to.
        let reach_own_cluster = own_mount.host_path(&kubeconfig).is_some();
        let mut credentials = Self { reach_own_cluster, ..Self::default() };
        let mut needed = vec![own_mount];
        let context = options.flag("--context").filter(|name| !name.is_empty());
        let parse = |bytes: Vec<u8>| {
            Dependencies::of(&bytes, &kubeconfig, context)
                .map_err(|finding| finding.detail.to_string())
        };
        match read(&kubeconfig).and_then(parse) {
            Ok(Dependencies { files, system_roots }) => {
                if system_roots {
                    needed.extend(system_root_paths(target).filter_map(|place| mounts.holding(&place)));
                }
                for (field, file) in files {
                    let is_of_account = file.starts_with(SERVICE_ACCOUNT);
                    credentials.reach_own_cluster |= is_of_account;
                    match mounts.holding(&file) {
                        Some(mount) => needed.push(mount),
                        None if is_of_account && target.gets_token() => {}
                        None => credentials.warnings.push(format!(
                            "the kubeconfig's {field} is in none of the container's mounts, so the sidecar may not find it"
                        )),
                    }
                }
            }
            Err(why) if mounts.all().len() > 1 => credentials.warnings.push(format!(
                "cannot read the kubeconfig ({}), so the sidecar gets only the mount that holds it, \
                 and will miss any file that it names in another",
                text::sanitize(&why)
            )),
            Err(_) => {}
        }
        if options.mount_folder == Some(true) && own_mount.path() == kubeconfig {
            credentials.mount_folder(own_mount, &mut needed)?;
        }
        let in_order = mounts.all().iter().filter(|mount| needed.contains(mount));
        credentials.mounts.extend(in_order.map(Mount::read_only));
        Ok(Self { kubeconfig: Some(kubeconfig), ..credentials })
    }

    /// For a target that uses its service account. Admission mounts the token in every container,
    /// unless the pod mounts it by hand.
    fn of_service_account(
        target: &Target<'_>,
        mounts: &Mounts,
        options: &Options,
    ) -> Result<Self, Error> {
        let by_hand = mounts
            .holding(&Path::new(SERVICE_ACCOUNT).join("token"))
            .filter(|mount| mount.path().starts_with("/var/run/secrets"));
        if by_hand.is_none() && !target.gets_token() {
            if *target.pod.at("/spec/automountServiceAccountToken") == false {
                return refuse(
                    "names no kubeconfig and mounts no service account: \
                     name the kubeconfig with --target-kubeconfig PATH",
                );
            }
            if given_kubeconfig(options).is_none() {
                return refuse(format!(
                    "names no kubeconfig and no service account, and a static pod has none: {ASK_FOR_KUBECONFIG}"
                ));
            }
        }
        Ok(Self {
            mounts: by_hand.map(Mount::read_only).into_iter().collect(),
            reach_own_cluster: true,
            ..Self::default()
        })
    }

    /// Mounts the kubeconfig's folder on the host, in place of the single files that lie in it.
    fn mount_folder(&mut self, kubeconfig: &Mount, needed: &mut Vec<&Mount>) -> Result<(), Error> {
        let inside = kubeconfig.path();
        let outside =
            kubeconfig.host_path(&inside).filter(|path| path.file_name() == inside.file_name());
        let folders = inside.parent().zip(outside.as_deref().and_then(Path::parent));
        let Some((inside, outside)) = folders.filter(|(inside, _)| *inside != Path::new("/"))
        else {
            return refuse(
                "--mount-folder needs a kubeconfig from a hostPath, which the container has in a \
                 folder and under the same name: leave the flag out",
            );
        };
        needed.retain(|mount| {
            let path = mount.path();
            let through_folder = path.strip_prefix(inside).ok().map(|below| outside.join(below));
            through_folder.is_none() || through_folder != mount.host_path(&path)
        });
        // The runtime cannot make a mount point in a read-only folder, so the sidecar would not start.
        if let Some(nested) = needed.iter().find(|mount| mount.path().starts_with(inside)) {
            return refuse(format!(
                "--mount-folder would cover the mount at {}: leave the flag out",
                shown(&nested.path())
            ));
        }
        self.mounts.push(json!({"name": FOLDER_VOLUME, "mountPath": inside, "readOnly": true}));
        self.volume = Some(
            json!({"name": FOLDER_VOLUME, "hostPath": {"path": outside, "type": "DirectoryOrCreate"}}),
        );
        self.warnings.push(format!(
            "the sidecar can read all of {}; kubeadm keeps the CA's key and the admin's credentials in that folder",
            shown(outside)
        ));
        Ok(())
    }
}

fn given_kubeconfig(options: &Options) -> Option<&str> {
    options.flag("--kubeconfig").or(options.target_kubeconfig.as_deref())
}

/// The kubeconfig's absolute path in the container, or `None` for the service account.
fn kubeconfig(
    target: &Target<'_>,
    options: &Options,
    read: Read<'_>,
) -> Result<Option<PathBuf>, Error> {
    match given_kubeconfig(options) {
        Some("" | IN_CLUSTER) => return Ok(None),
        Some(given) => return absolute(target, Path::new(given)).map(Some),
        None => {}
    }
    let line = &target.command_line;
    let config = line.flag("config").map(|path| {
        let content = absolute(target, Path::new(path))
            .or(Err("its path is relative, or holds a variable".into()));
        (text::sanitize(path), content.and_then(|path| read(&path)))
    });
    let content = config.as_ref().and_then(|(_, content)| content.clone().ok());
    let is_mentioned = mentions_kubeconfig(target, content.as_deref().unwrap_or_default());
    match (line.kubeconfig(|_| content), config) {
        (Kubeconfig::File(path), _) => absolute(target, &path).map(Some),
        (_, Some((path, Err(why)))) => refuse(format!(
            "cannot read its --config {path} ({}): {ASK_FOR_KUBECONFIG}",
            text::sanitize(&why)
        )),
        (Kubeconfig::InUnreadConfig(path), _) => refuse(format!(
            "its --config {} is not a valid configuration: {ASK_FOR_KUBECONFIG}",
            shown(&path)
        )),
        _ if line.flag("master").is_some() => refuse(format!(
            "has --master and no kubeconfig, and so no credentials to guard: {ASK_FOR_KUBECONFIG}"
        )),
        _ if line.is_shell() => {
            refuse(format!("its script may name a kubeconfig: {ASK_FOR_KUBECONFIG}"))
        }
        (_, None) if line.words().iter().any(|word| word.starts_with(['$', '`'])) => refuse(
            format!("a variable on the command line may hold a --kubeconfig: {ASK_FOR_KUBECONFIG}"),
        ),
        _ if is_mentioned => refuse(format!(
            "its arguments, variables or --config mention a kubeconfig in a form that is not understood: \
             {ASK_FOR_KUBECONFIG}"
        )),
        (Kubeconfig::Unnamed, _) => Ok(None),
    }
}

/// Whether the container mentions a kubeconfig anywhere. We know all the ways in which the
/// scheduler and the controller-manager can be given one, but another program may have its own.
fn mentions_kubeconfig(target: &Target<'_>, config: &[u8]) -> bool {
    let config = String::from_utf8_lossy(config);
    let variables = target.container.items("/env").iter().map(|variable| variable.text("/name"));
    let arguments = target.command_line.words().iter().map(String::as_str);
    let mut texts = arguments.chain(variables).chain([&*config]);
    target.command_line.component().is_none()
        && texts.any(|text| text.to_lowercase().replace(['-', '_', '/'], "").contains("kubeconf"))
}

fn absolute(target: &Target<'_>, path: &Path) -> Result<PathBuf, Error> {
    let path = Path::new(target.container.text("/workingDir")).join(path);
    if path.is_relative() || path.to_string_lossy().contains(['$', '`']) {
        return refuse(format!(
            "the path {} is relative, or holds a variable: give the kubeconfig's absolute path with --target-kubeconfig",
            shown(&path)
        ));
    }
    Ok(clean(&path))
}

/// Where Go looks for the system's root CAs in this container.
fn system_root_paths<'a>(target: &'a Target<'_>) -> impl Iterator<Item = PathBuf> + 'a {
    let named = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .filter_map(|name| target.container.named("/env", name));
    let named = named.flat_map(|variable| variable.text("/value").split(':'));
    named.chain(["/etc/ssl/certs", "/etc/pki/tls/certs"]).map(PathBuf::from)
}

fn shown(path: &Path) -> String {
    text::sanitize(&path.to_string_lossy())
}
