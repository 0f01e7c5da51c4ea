//! Puts a plan into sentences, each with the commands that carry it out.
//!
//! A command holds only fixed words, numbers, scan's own arguments, and paths and addresses that root
//! has chosen. It never holds text from another user's process.

use std::env;

use super::flags::Flags;
use crate::{
    apiserver::renewal::{self, KUBELET_CONF},
    base::text,
    node::{
        host::{
            programs::{APISERVER, ETCD, Restart, Supervisor},
            progress::quoted,
            static_pods,
        },
        inventory::pki::Pki,
        plan::{Blocker, Remedy, Step, summary},
    },
};

const DAY: u64 = 86_400;

/// One numbered step of the report.
pub(super) struct Instruction {
    pub(super) text: String,
    pub(super) commands: Vec<String>,
}

impl Instruction {
    fn new(text: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Self {
        Self { text: text.into(), commands: commands.into_iter().collect() }
    }
}

/// All that `renew` can do, with or without a further flag, becomes one instruction.
pub(super) fn describe(steps: &[Step], pki: &Pki, flags: &Flags) -> Vec<Instruction> {
    let blockers = || {
        steps.iter().filter_map(|step| match step {
            Step::Blocked(blocker) => Some(blocker),
            _ => None,
        })
    };
    let needs = |remedy: Remedy| blockers().any(|blocker| blocker.remedy == remedy);
    let extends_ca = needs(Remedy::ExtendCa);
    let needs_token = needs(Remedy::Token);
    let mut instructions = Vec::new();
    if needs_token {
        let text = "On a control-plane node, create a token with which this kubelet can request a \
                    new certificate.";
        instructions.push(Instruction::new(text, ["kubeadm token create --ttl 10m".into()]));
    }
    let renews = extends_ca || needs_token || steps.iter().any(Step::is_action);
    if renews {
        let mut words = vec!["renew".to_owned()];
        words.extend(flags.expires_within.map(|limit| match limit.as_secs() {
            seconds if seconds % DAY == 0 => format!("--expires-within={}d", seconds / DAY),
            seconds => format!("--expires-within={seconds}s"),
        }));
        let mut sentences: Vec<_> = summary(steps, pki).into_iter().collect();
        if extends_ca {
            words.push("--extend-ca".into());
            let causes = blockers().filter(|blocker| blocker.remedy == Remedy::ExtendCa);
            sentences.extend(causes.map(|blocker| blocker.text.clone()));
        }
        if needs_token {
            words.extend(["--token".into(), "TOKEN".into()]);
            sentences.push("On this node, put that token in the place of TOKEN.".into());
        }
        if steps.iter().any(|step| matches!(step, Step::Restart(program) if is_server(program))) {
            sentences.push("Take one node at a time.".into());
        }
        instructions.push(Instruction::new(sentences.join(" "), [own_command(words, flags)]));
    }
    for step in steps {
        instructions.extend(match step {
            Step::Wait(text) if !renews => Some(Instruction::new(text, [])),
            Step::Blocked(blocker) => {
                describe_blocker(blocker, extends_ca || needs_token, pki, flags)
            }
            _ => None,
        });
    }
    instructions
}

/// After a `renew` with a further flag, other restarts may be due than now.
fn describe_blocker(
    Blocker { text, remedy, .. }: &Blocker,
    plan_will_change: bool,
    pki: &Pki,
    flags: &Flags,
) -> Option<Instruction> {
    let commands = match remedy {
        Remedy::ExtendCa | Remedy::Token => return None,
        Remedy::Restart(program) if plan_will_change && program.process.is_none() => return None,
        Remedy::Restart(program) => return Some(describe_restart(text, program)),
        Remedy::None => Vec::new(),
        Remedy::Kubeadm(names) => {
            names.iter().map(|name| renewal::renew(&pki.folder, name)).collect()
        }
        Remedy::EmbedCa(file) => vec![renewal::embed_authority(&pki.folder, file)],
        Remedy::ListSigningRequests => vec![format!("kubectl --kubeconfig {KUBELET_CONF} get csr")],
        Remedy::Install => vec![own_command(vec!["install".into()], flags)],
    };
    Some(Instruction::new(text, commands))
}

/// It calls this program as the operator did, as it may not be on the PATH.
fn own_command(arguments: Vec<String>, flags: &Flags) -> String {
    let program = env::args_os().next().unwrap_or_default().to_string_lossy().into();
    let words = [program].into_iter().chain(arguments);
    let words = words.chain(static_pods::flag_for(&flags.manifests.folder));
    words.map(|word| quoted(&text::one_line(&word))).collect::<Vec<_>>().join(" ")
}

fn is_server(program: &Restart) -> bool {
    [ETCD, APISERVER].contains(&&*program.name) && program.by != Supervisor::Unknown
}

fn describe_restart(reason: &str, program: &Restart) -> Instruction {
    let name = &program.name;
    let (how, command) = match (program.by, program.pid()) {
        (Supervisor::Service(service), _) => {
            (format!("Restart {service}."), Some(format!("systemctl restart {service}")))
        }
        (Supervisor::Kubelet, Some(pid)) => (
            format!("If the files on disk are right, stop {name}. kubelet then starts it again."),
            Some(format!("kill {pid}")),
        ),
        (_, Some(pid)) => (format!("Restart {name} (pid {pid})."), None),
        (_, None) => (format!("Start {name}."), None),
    };
    let mut instruction = Instruction::new(format!("{reason} {how}"), command);
    if let Some(pid) = program.pid().filter(|_| is_server(program)) {
        instruction.text += " Take one node at a time, and wait until it is back.";
        let is_back = match &program.health_url {
            Some(url) => format!("curl -fsk -m 5 -o /dev/null {}", quoted(url)),
            None => format!("pidof {name} >/dev/null"),
        };
        let wait = format!("while test -e /proc/{pid} || ! {is_back}; do sleep 1; done");
        instruction.commands.push(format!("timeout 300 sh -c {}", quoted(&wait)));
    }
    instruction
}
