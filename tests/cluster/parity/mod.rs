//! The differential test: each kubeconfig goes to the real `kubectl` and to `check`, against the
//! real apiserver. They must agree on whether it works, as whom, and why not.

mod certificates;
mod credentials;
mod spelling;

use std::fs;

use serde_json::Value;

use crate::{
    lab::{self, CURRENT, Lab, binary, in_empty_lab, in_lab},
    support::{
        config::Config,
        process::{finish, isolated},
    },
};

/// What `check` must report for a case, and what `kubectl` must do with it.
#[derive(Clone, Copy)]
struct Expected {
    result: &'static str,
    /// `kubectl` fails with one of these in its output. With none, it works.
    go_says: &'static [&'static str],
}

const fn expect(result: &'static str, go_says: &'static [&'static str]) -> Expected {
    Expected { result, go_says }
}

/// Where a kubeconfig gives no server, `kubectl` tries this one.
const NO_SERVER: &str = "localhost:8080";
/// How `kubectl auth whoami` puts a 403.
const FORBIDDEN: &str = "you do not have permission";
/// Where a kubeconfig gives no credentials, `kubectl` asks for some.
const NO_LOGIN: &str = "Please enter Username";

const OK: Expected = expect("ok", &[]);
/// The only other result that may stand beside a `kubectl` that works.
const ONLY_GO_CAN: Expected = expect("unsupported", &[]);
const INVALID: Expected = expect(
    "kubeconfig-invalid",
    &[
        "error loading config file",
        "invalid configuration",
        "Error in configuration",
        "unable to load root certificates",
        "error: tls: ",
        "getting credentials",
        "exec plugin",
        "invalid header field",
        "more than one authentication method",
        "but not both",
        "without impersonating a user",
        "must be specified",
        "invalid 'proxy-url'",
        "are both specified",
        "with the insecure flag",
        "does not exist",
        NO_SERVER,
        NO_LOGIN,
    ],
);
const UNREADABLE: Expected = expect("unreadable", &["no such file", "is a directory", NO_SERVER]);
const REJECTED: Expected = expect("credentials-rejected", &["(Unauthorized)"]);
const ANONYMOUS: Expected = expect("anonymous", &[NO_LOGIN, FORBIDDEN]);
const UNTRUSTED: Expected = expect("server-untrusted", &["x509: "]);
const MISMATCH: Expected =
    expect("server-name-mismatch", &["certificate is valid for", "legacy Common Name"]);
const EXPIRED: Expected = expect("server-certificate-expired", &["x509: certificate has expired"]);
const UNREACHABLE: Expected =
    expect("unreachable", &["Unable to connect to the server", "was refused", "(BadRequest)"]);

#[derive(Default)]
struct Duel {
    cases: usize,
    disagreements: Vec<String>,
}

impl Duel {
    fn config(&mut self, name: &str, expected: Expected, config: Config) -> Value {
        self.bytes(name, expected, config.yaml())
    }

    /// The file lies in `conf/`, which is not the working directory.
    fn bytes(&mut self, name: &str, expected: Expected, content: impl AsRef<[u8]>) -> Value {
        put("kubeconfig", content);
        self.run(name, expected, "--kubeconfig conf/kubeconfig", &[])
    }

    /// Gives `check`'s report.
    fn run(
        &mut self,
        name: &str,
        expected: Expected,
        flags: &str,
        variables: &[(&str, &str)],
    ) -> Value {
        let ask = |command: &mut std::process::Command| {
            finish(command.args(flags.split_whitespace()).envs(variables.iter().copied()))
        };
        let go = ask(&mut lab::command(
            "kubectl --cache-dir cache auth whoami -o jsonpath={.status.userInfo.username}",
        ));
        let ours = ask(isolated(binary()).args(["check", "--output=json", "--timeout=20s"]));
        let report = ours.json();
        let as_expected = match expected.go_says {
            [] => go.code == Some(0) && (report["result"] != "ok" || report["user"] == go.stdout),
            words => go.code != Some(0) && words.iter().any(|words| go.to_string().contains(words)),
        };
        self.cases += 1;
        if !as_expected || report["result"] != expected.result {
            let (result, detail) = (&report["result"], &report["detail"]);
            self.disagreements.push(format!(
                "{name}: expected {}\n  check: {result} {detail}\n  kubectl: {go}",
                expected.result
            ));
        }
        report
    }

    fn finish(self, at_least: usize) {
        assert!(self.disagreements.is_empty(), "{}", self.disagreements.join("\n"));
        assert!(self.cases >= at_least, "only {} cases", self.cases);
        eprintln!("{} kubeconfigs, no disagreement", self.cases);
    }
}

/// A file beside the kubeconfig; gives its whole path.
fn put(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = std::path::absolute("conf").unwrap().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().into()
}

fn duel(at_least: usize, parts: &[fn(&mut Duel, &mut Lab)]) -> impl FnOnce(&mut Lab) {
    move |lab| {
        let mut duel = Duel::default();
        parts.iter().for_each(|part| part(&mut duel, lab));
        duel.finish(at_least);
    }
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn files_are_read_alike() {
    in_lab(duel(60, &[spelling::encodings, spelling::yaml, spelling::fields, spelling::merging]));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn credentials_and_routes_are_used_alike() {
    use credentials::{distributions, in_cluster, plugins, routes, tokens};
    in_lab(duel(60, &[tokens, plugins, routes, distributions, in_cluster]));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn certificates_are_judged_alike() {
    use certificates::{bundles, clients, servers};
    in_empty_lab(CURRENT, duel(50, &[servers, bundles, clients]));
}
