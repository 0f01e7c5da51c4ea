//! A scan's result as text and as JSON.

use serde_json::{Value, json};

use super::steps::Instruction;
use crate::{
    apiserver::Expiry,
    base::text,
    commands::output::{self, Cell, Colour},
    decide::verdict::{Action, State},
    manifest::Mode,
    node::inventory::{
        Inventory,
        clients::{Client, Guard},
    },
};

pub(super) struct Scan<'a> {
    pub(super) inventory: &'a Inventory,
    /// What expires by this time counts as expiring.
    pub(super) horizon: i64,
    pub(super) steps: Vec<Instruction>,
}

impl Scan<'_> {
    pub(super) fn text(&self, colour: bool) -> String {
        let Inventory { clients, certificates, problems, unseen, now, .. } = self.inventory;
        let head = ["NAME", "PID", "STATE", "ACTION", "EXPIRES", "ON DISK", "GUARD"];
        let mut page = match clients.as_slice() {
            [] => "No process on this node names a kubeconfig.\n".into(),
            all => output::table(head, all.iter().map(|client| self.row(client)).collect(), colour),
        };
        let mut add = |title: &str, why: &str| {
            page += &format!("\n{}", output::paragraph("", title));
            page.extend((!why.is_empty()).then(|| output::paragraph("  ", why)));
        };
        if let Some((expiry, path)) = self.inventory.soonest_expiry() {
            let Cell(left, _) = output::time_left(Some(expiry - now), false);
            let noun = if certificates.len() == 1 { "certificate" } else { "certificates" };
            add(&format!("{} {noun}; soonest: {path}, {left}", certificates.len()), "");
        }
        for client in clients {
            if let Some(why) = self.explanation(client) {
                let file = client.kubeconfig.as_ref().map(|path| format!(", with {path}"));
                add(&format!("{}{}:", client.name, file.unwrap_or_default()), &why);
            }
        }
        for row in certificates {
            if row.state(*now) != State::Ok || row.is_invalid_by(*now, self.horizon) {
                add(&format!("{}:", row.path), &row.detail(*now));
            }
        }
        for sentence in problems.iter().map(|problem| &problem.detail).chain(unseen) {
            add(sentence, "");
        }
        if !self.steps.is_empty() {
            page += "\nTake these steps as root, then scan again:\n";
        }
        for (number, Instruction { text, commands }) in (1..).zip(&self.steps) {
            page += &format!("\n{}", output::paragraph(&format!("{number:2}. "), text));
            page.extend(commands.iter().map(|command| format!("        {command}\n")));
        }
        page
    }

    fn row(&self, client: &Client) -> [Cell; 7] {
        let verdict = client.verdict();
        let colour = match verdict.state {
            State::Broken => Colour::Red,
            State::Stale | State::Unknown => Colour::Yellow,
            State::Ok => Colour::Green,
        };
        let time_left = |expiry: Option<Expiry>| {
            let soon = expiry.is_some_and(|expiry| expiry.at <= self.horizon);
            output::time_left(expiry.map(|expiry| expiry.left), soon)
        };
        [
            Cell::plain(&client.name),
            Cell::plain(client.pid().map_or("-".into(), |pid| pid.to_string())),
            Cell(verdict.state.name().into(), Some(colour)),
            Cell::plain(if verdict.action == Action::None { "-" } else { verdict.action.name() }),
            time_left(client.held_expiry()),
            time_left(client.disk.expiry),
            match client.sidecar.guard.filter(|_| client.has_lost_its_guard()) {
                Some(guard) => Cell(guard.name().into(), Some(Colour::Red)),
                None => Cell::plain(client.sidecar.mode.map_or("-", Mode::name)),
            },
        ]
    }

    /// `None` if all is well with this client.
    fn explanation(&self, client: &Client) -> Option<String> {
        let is_well = client.verdict().state == State::Ok && !client.has_lost_its_guard();
        match client.expiring(self.horizon) {
            expiring if is_well => Some(expiring?.to_string()),
            Some(expiry) if !expiry.has_passed() => Some(format!("{}; {expiry}", client.detail())),
            _ => Some(client.detail()),
        }
    }

    pub(super) fn json(&self) -> Value {
        let date = |expiry: Option<Expiry>| expiry.map(|expiry| text::timestamp(expiry.at));
        let clients = self.inventory.clients.iter().map(|client| {
            let verdict = client.verdict();
            json!({
                "pid": client.pid(),
                "name": client.name,
                "kubeconfig": client.kubeconfig,
                "state": verdict.state.name(),
                "action": verdict.action.name(),
                "result": client.result().result.name(),
                "detail": client.detail(),
                "cure": client.cure(),
                "answer": client.answer.as_ref().map(|answer| answer.result.name()),
                "expires": date(client.held_expiry()),
                "disk_expires": date(client.disk.expiry),
                "guarded": client.sidecar.mode.map(Mode::name),
                "guard": client.sidecar.guard.map(Guard::name),
            })
        });
        let certificates = self.inventory.certificates.iter().map(|certificate| {
            json!({
                "path": certificate.path,
                "expires": certificate.expires().map(text::timestamp),
                "state": certificate.state(self.inventory.now).name(),
                "detail": certificate.detail(self.inventory.now),
            })
        });
        let steps = self.steps.iter();
        json!({
            "clients": clients.collect::<Value>(),
            "certificates": certificates.collect::<Value>(),
            "problems": self.inventory.problems.iter().map(|problem| &*problem.detail).collect::<Value>(),
            "steps": steps.map(|Instruction { text, commands }| json!({"text": text, "commands": commands})).collect::<Value>(),
            "unseen": self.inventory.unseen,
        })
    }
}
