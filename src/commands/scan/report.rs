//! A scan's result as text, as JSON and as an exit code.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    apiserver::Expiry,
    base::text,
    commands::output::{self, Cell, Colour},
    manifest::Mode,
    node::{
        clients::judge::{Action, Client, State},
        plan::Step,
    },
};

pub(super) struct Report {
    pub(super) clients: Vec<Client>,
    pub(super) steps: Vec<Step>,
    /// What the scan could not see, a sentence each.
    pub(super) unseen: Vec<String>,
    /// `--expires-within`
    pub(super) limit: Option<Duration>,
}

impl Report {
    pub(super) fn exit_code(&self) -> u8 {
        let any = |state| self.clients.iter().any(|client| client.facts.state() == state);
        let expiring =
            self.clients.iter().any(|client| client.facts.expiring(self.limit).is_some());
        if any(State::Broken) || any(State::Stale) || expiring {
            1
        } else if any(State::Unknown) || self.clients.is_empty() || !self.unseen.is_empty() {
            3
        } else {
            0
        }
    }

    pub(super) fn text(&self, colour: bool) -> String {
        let head = ["NAME", "PID", "STATE", "ACTION", "EXPIRES", "ON DISK", "GUARD"];
        let mut page = match self.clients.as_slice() {
            [] => "No process on this node names a kubeconfig.\n".into(),
            clients => output::table(head, clients.iter().map(|it| self.row(it)).collect(), colour),
        };
        page.extend(self.clients.iter().filter_map(|client| self.explanation(client)));
        page.extend(self.unseen.iter().map(|what| format!("\n{}", output::paragraph("", what))));
        if !self.steps.is_empty() {
            page += "\nTake these steps as root, then scan again:\n";
        }
        for (number, step) in (1..).zip(&self.steps) {
            page += &format!("\n{}", output::paragraph(&format!("{number:2}. "), &step.text));
            page.extend(step.commands.iter().map(|command| format!("        {command}\n")));
        }
        page
    }

    fn row(&self, client: &Client) -> [Cell; 7] {
        let (state, action) = (client.facts.state(), client.facts.action());
        let colour = match state {
            State::Broken => Colour::Red,
            State::Stale | State::Unknown => Colour::Yellow,
            State::Ok => Colour::Green,
        };
        let time_left = |expiry: Option<Expiry>| {
            let soon = expiry.is_some_and(|expiry| expiry.is_within(self.limit));
            output::time_left(expiry.map(|expiry| expiry.left), soon)
        };
        [
            Cell::plain(&client.name),
            Cell::plain(client.pid.map_or("-".into(), |pid| pid.to_string())),
            Cell(state.name().into(), Some(colour)),
            Cell::plain(if action == Action::None { "-" } else { action.name() }),
            time_left(client.facts.held_expiry()),
            time_left(client.facts.disk.expiry),
            Cell::plain(client.guarded.map_or("-", Mode::name)),
        ]
    }

    /// `None` if all is well with this client.
    fn explanation(&self, client: &Client) -> Option<String> {
        let why = match (client.facts.state(), client.facts.expiring(self.limit)) {
            (State::Ok, expiring) => expiring?.to_string(),
            (_, Some(expiry)) if expiry.left >= 0 => format!("{}; {expiry}", client.facts.detail()),
            _ => client.facts.detail(),
        };
        let file = client.kubeconfig.as_ref().map(|path| format!(", with {path}"));
        let title = format!("{}{}:", client.name, file.unwrap_or_default());
        Some(format!("\n{}{}", output::paragraph("", &title), output::paragraph("  ", &why)))
    }

    pub(super) fn json(&self) -> Value {
        let date = |expiry: Option<Expiry>| expiry.map(|expiry| text::timestamp(expiry.at));
        let clients = self.clients.iter().map(|client| {
            let facts = &client.facts;
            json!({
                "pid": client.pid,
                "name": client.name,
                "kubeconfig": client.kubeconfig,
                "state": facts.state().name(),
                "action": facts.action().name(),
                "result": facts.result().result.name(),
                "detail": facts.detail(),
                "cure": facts.cure(),
                "answer": facts.answer.as_ref().map(|answer| answer.result.name()),
                "expires": date(facts.held_expiry()),
                "disk_expires": date(facts.disk.expiry),
                "guarded": client.guarded.map(Mode::name),
            })
        });
        let steps =
            self.steps.iter().map(|step| json!({"text": step.text, "commands": step.commands}));
        json!({
            "clients": clients.collect::<Value>(),
            "steps": steps.collect::<Value>(),
            "unseen": self.unseen,
        })
    }
}
