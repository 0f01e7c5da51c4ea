//! Interprets a client's command line. The sidecar, `inject` and `scan` all use this module for
//! that.

mod shell;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::socket;
use crate::base::yaml;

/// The deepest nesting of wrappers, such as `env` or `sh -c`, that is unwrapped.
const MAX_WRAPPERS: usize = 6;

/// The control-plane programs whose flags and defaults are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    Scheduler,
    ControllerManager,
}

impl Component {
    pub(crate) const ALL: [Self; 2] = [Self::Scheduler, Self::ControllerManager];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
        }
    }

    pub(crate) fn default_secure_port(self) -> u16 {
        match self {
            Self::Scheduler => 10259,
            Self::ControllerManager => 10257,
        }
    }
}

/// Where a client takes its credentials from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kubeconfig {
    /// The path as it is written, which may be relative to the client's working directory.
    File(PathBuf),
    /// No file is named. A component then uses its pod's service account.
    Unnamed,
    /// This `--config` file decides which kubeconfig is used, but it could not be read.
    InUnreadConfig(PathBuf),
}

/// A program and its arguments. It does not implement `Debug`, because arguments may hold secrets.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct CommandLine(Vec<String>);

impl CommandLine {
    pub(crate) fn new(words: Vec<String>) -> Self {
        Self(words)
    }

    /// Parses the content of `/proc/PID/cmdline`.
    pub(crate) fn from_proc(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).split_terminator('\0').map(Into::into).collect())
    }

    pub(crate) fn words(&self) -> &[String] {
        &self.0
    }

    /// Returns the command inside a wrapper: `go-runner`, `hyperkube`, `env`, or a shell with `-c`.
    /// Any other command is returned as it is. Shell variables are not expanded.
    pub(crate) fn unwrapped(&self) -> Self {
        self.behind_wrappers(MAX_WRAPPERS)
    }

    fn behind_wrappers(&self, depth_left: usize) -> Self {
        let Some(depth_left) = depth_left.checked_sub(1) else {
            return self.clone();
        };
        let arguments = self.0.get(1..).unwrap_or_default();
        let inner = match self.program() {
            "go-runner" => after_go_runner_flags(arguments),
            // A short subcommand, such as `proxy`, runs inside hyperkube and names no program.
            "hyperkube" if !arguments.first().is_some_and(|name| name.starts_with("kube")) => &[],
            "hyperkube" | "env" | "exec" => shell::without_preamble(arguments),
            _ if self.is_shell() => {
                return self.in_script(depth_left).unwrap_or_else(|| self.clone());
            }
            _ => &[],
        };
        if inner.is_empty() { self.clone() } else { Self(inner.into()).behind_wrappers(depth_left) }
    }

    /// Finds the component that a shell script starts. If there is none, returns the script's last
    /// command, provided that it is the only command or an `exec`.
    fn in_script(&self, depth_left: usize) -> Option<Self> {
        let commands: Vec<_> = shell::commands(self.0.get(1..)?).into_iter().map(Self).collect();
        let is_main = commands.len() == 1 || commands.last()?.program() == "exec";
        let mut inner: Vec<_> =
            commands.iter().map(|command| command.behind_wrappers(depth_left)).collect();
        let component = inner.iter().rfind(|command| command.component().is_some()).cloned();
        component.or_else(|| inner.pop().filter(|_| is_main))
    }

    pub(crate) fn is_shell(&self) -> bool {
        ["sh", "bash", "ash", "dash"].contains(&self.program())
    }

    /// The program's name without its directory.
    pub(crate) fn program(&self) -> &str {
        self.0.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub(crate) fn component(&self) -> Option<Component> {
        let name = match (self.program(), self.0.get(1)) {
            ("hyperkube", Some(subcommand)) => subcommand,
            (program, _) => program,
        };
        Component::ALL.into_iter().find(|component| component.name() == name)
    }

    /// The value of `--NAME=VALUE` or `--NAME VALUE`. As in the components, the last occurrence
    /// wins, an underscore counts as a dash, and an empty value counts as unset.
    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        self.values(name).last().filter(|value| !value.is_empty())
    }

    /// Each value of a flag that may be repeated.
    pub(crate) fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let mut words = self.0.iter().skip(1).map(String::as_str).take_while(|word| *word != "--");
        std::iter::from_fn(move || {
            loop {
                let word = words.next()?;
                let (key, value) = word.split_once('=').map_or((word, None), |(k, v)| (k, Some(v)));
                if key.strip_prefix("--").is_some_and(|key| key.replace('_', "-") == name) {
                    return Some(value.or_else(|| words.next()).unwrap_or_default());
                }
            }
        })
    }

    /// Whether `--NAME=false` is given, in any of Go's spellings.
    pub(crate) fn is_switched_off(&self, name: &str) -> bool {
        self.flag(name).is_some_and(|value| ["0", "f", "false"].contains(&&*value.to_lowercase()))
    }

    /// Finds out which kubeconfig the client uses. `read` must return the content of the `--config`
    /// file as the client sees it.
    pub(crate) fn kubeconfig(&self, read: impl FnOnce(&Path) -> Option<Vec<u8>>) -> Kubeconfig {
        let named = |path: Option<&str>| match path {
            None | Some("") => Kubeconfig::Unnamed,
            Some(path) => Kubeconfig::File(path.into()),
        };
        let Some(config) = self.flag("config").map(Path::new) else {
            return named(self.flag("kubeconfig"));
        };
        // The scheduler and kube-proxy ignore `--kubeconfig` when they are given `--config`.
        let config_decides =
            self.component() == Some(Component::Scheduler) || self.program() == "kube-proxy";
        let in_config = read(config).and_then(|bytes| {
            let tree = yaml::parse(&bytes).ok()?;
            yaml::Field::root(&tree).get("clientConnection").ok()?.text("kubeconfig").ok()
        });
        match in_config {
            Some(path) if config_decides || !path.is_empty() => named(Some(&path)),
            None if config_decides => Kubeconfig::InUnreadConfig(config.into()),
            _ => named(self.flag("kubeconfig")),
        }
    }

    /// The address at which a process in the same network namespace reaches the component's HTTPS
    /// port.
    pub(crate) fn secure_address(&self) -> Option<SocketAddr> {
        let port = match self.flag("secure-port") {
            Some(port) => port.parse().ok()?,
            None => self.component()?.default_secure_port(),
        };
        let address = self.flag("bind-address").unwrap_or("0.0.0.0").parse().ok()?;
        (port != 0).then_some(socket::reachable(SocketAddr::new(address, port)))
    }

    /// Whether the component uses this kubeconfig to authorize requests on its secure port. Only
    /// then does its response on that port say anything about these credentials.
    pub(crate) fn authorizes_with(&self, kubeconfig: &Path) -> bool {
        self.flag("authorization-kubeconfig").map(Path::new) == Some(kubeconfig)
    }
}

/// Skips `go-runner`'s own flags. The first word after them is the program that it runs.
fn after_go_runner_flags(mut words: &[String]) -> &[String] {
    while let [flag, rest @ ..] = words
        && flag.starts_with('-')
    {
        let name = flag.trim_start_matches('-');
        let stands_alone =
            name.contains('=') || ["", "also-stdout", "redirect-stderr"].contains(&name);
        words = if stands_alone { rest } else { rest.get(1..).unwrap_or_default() };
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        CommandLine::from_proc(text.replace(' ', "\0").as_bytes())
    }

    #[test]
    fn flags_are_read_as_the_components_read_them() {
        for (text, expected) in [
            ("a --secure-port=1", Some("1")),
            ("a --secure-port 1 --secure_port=2", Some("2")),
            ("a --secure-port=1 --secure-port=", None),
            ("a --secure-ports=1 -secure-port=1", None),
            ("a -- --secure-port=1", None),
        ] {
            assert_eq!(line(text).flag("secure-port"), expected, "{text}");
        }
    }

    #[test]
    fn the_client_is_found_behind_wrappers() {
        let found = "kube-scheduler --a=1";
        for (words, expected) in [
            (&["kube-scheduler", "--a=1"][..], found),
            (
                &["/go-runner", "--log-file", "/l", "--also-stdout", "kube-scheduler", "--a=1"],
                found,
            ),
            (&["/go-runner", "-log-file=/l", "--", "kube-scheduler", "--a=1"], found),
            (&["/hyperkube", "kube-scheduler", "--a=1"], found),
            (&["/usr/bin/env", "A=b", "kube-scheduler", "--a=1"], found),
            (&["sh", "-c", "mkdir /x && A=b exec kube-scheduler \\\n  --a='1' # --a=2"], found),
            (&["bash", "-euo", "pipefail", "-c", "kube-scheduler --a=1 | tee /l"], found),
            (&["bash", "-xc", "# it's late\nif true; then kube-scheduler --a=1; fi"], found),
            (&["sh", "-c", "exec hyperkube kube-scheduler \"$@\"", "sh", "--a=1"], found),
            (&["sh", "-c", "kube-scheduler 2>&1 >> /l --a=1"], "kube-scheduler 2 1 /l --a=1"),
            (&["sh", "-c", "kube-scheduler --b=$(x; y) --a=1"], "kube-scheduler --b=$(x; y) --a=1"),
            (&["sh", "-c", "echo 'a; kube-scheduler'; exec other --a=1"], "other --a=1"),
            (&["sh", "/start", "-c", "kube-scheduler"], "sh /start -c kube-scheduler"),
            (&["sh", "-c", "echo 'kube-scheduler"], "sh -c echo 'kube-scheduler"),
            (&["sh", "-c", "other & wait"], "sh -c other & wait"),
            (&["go-runner"], "go-runner"),
        ] {
            let line = CommandLine::new(words.iter().map(|word| word.to_string()).collect());
            assert_eq!(line.unwrapped().words().join(" "), expected, "{words:?}");
        }
    }

    #[test]
    fn the_secure_address_follows_the_flags_and_the_defaults() {
        for (text, expected) in [
            ("/usr/local/bin/kube-scheduler", Some("127.0.0.1:10259")),
            ("hyperkube kube-controller-manager --bind-address=::", Some("127.0.0.1:10257")),
            ("other --secure-port=7 --bind-address 192.0.2.1", Some("192.0.2.1:7")),
            ("kube-scheduler --secure-port=0", None),
            ("other", None),
        ] {
            let address = line(text).secure_address().map(|address| address.to_string());
            assert_eq!(address.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_config_file_outranks_the_kubeconfig_flag_where_the_program_lets_it() {
        let file = |path: &str| Kubeconfig::File(path.into());
        let naming = Some("clientConnection: {kubeconfig: /b}");
        for (program, config, expected) in [
            ("kube-scheduler", naming, file("/b")),
            ("kube-scheduler", Some("profiles: []"), Kubeconfig::Unnamed),
            ("kube-scheduler", None, Kubeconfig::InUnreadConfig("/c".into())),
            ("kube-proxy", naming, file("/b")),
            ("kubelet", Some("kind: KubeletConfiguration"), file("/a")),
            ("kubelet", None, file("/a")),
        ] {
            let line = line(&format!("{program} --kubeconfig=/a --config=/c"));
            assert_eq!(line.kubeconfig(|_| config.map(Into::into)), expected, "{program}");
        }
    }
}
