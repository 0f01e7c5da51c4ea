//! A scan's result as text and as JSON.

use serde_json::{Value, json};

use super::{flags::Flags, steps};
use crate::{
    apiserver::Expiry,
    base::text,
    commands::output::{self, Cell, Colour},
    decide::verdict::{Action, State},
    manifest::Mode,
    node::{
        certificates::Role,
        clients::{Client, Guard},
        plan,
        survey::Survey,
    },
};

fn steps(survey: &Survey, flags: &Flags) -> Vec<(String, Vec<String>)> {
    plan::steps(survey)
        .iter()
        .flat_map(|it| steps::describe(it, &survey.pki.folder, flags))
        .collect()
}

pub(super) fn text(survey: &Survey, flags: &Flags, colour: bool) -> String {
    let head = ["NAME", "PID", "STATE", "ACTION", "EXPIRES", "ON DISK", "GUARD"];
    let mut page = match survey.clients.as_slice() {
        [] => "No process on this node names a kubeconfig.\n".into(),
        all => output::table(head, all.iter().map(|it| row(survey, it)).collect(), colour),
    };
    let mut add = |title: &str, why: &str| {
        page += &format!("\n{}", output::paragraph("", title));
        page.extend((!why.is_empty()).then(|| output::paragraph("  ", why)));
    };
    let (now, certificates) = (survey.now, &survey.certificates);
    let checked = certificates.iter().filter(|it| it.role != Role::SelfSigned);
    if let Some((at, path)) = checked.filter_map(|it| Some((it.expires()?, &it.path))).min() {
        let Cell(left, _) = output::time_left(Some(at - now), false);
        add(&format!("{} certificates; soonest: {path}, {left}", certificates.len()), "");
    }
    for client in &survey.clients {
        if let Some(why) = explanation(survey, client) {
            let file = client.kubeconfig.as_ref().map(|path| format!(", with {path}"));
            add(&format!("{}{}:", client.name, file.unwrap_or_default()), &why);
        }
    }
    for it in certificates
        .iter()
        .filter(|it| it.state(now) != State::Ok || it.is_due(now, survey.horizon))
    {
        add(&format!("{}:", it.path), &it.detail(now));
    }
    survey.problems.iter().map(|it| &it.detail).chain(&survey.unseen).for_each(|it| add(it, ""));
    let steps = steps(survey, flags);
    if !steps.is_empty() {
        page += "\nTake these steps as root, then scan again:\n";
    }
    for (number, (text, commands)) in (1..).zip(steps) {
        page += &format!("\n{}", output::paragraph(&format!("{number:2}. "), &text));
        page.extend(commands.iter().map(|command| format!("        {command}\n")));
    }
    page
}

fn row(survey: &Survey, client: &Client) -> [Cell; 7] {
    let verdict = client.verdict();
    let colour = match verdict.state {
        State::Broken => Colour::Red,
        State::Stale | State::Unknown => Colour::Yellow,
        State::Ok => Colour::Green,
    };
    let time_left = |expiry: Option<Expiry>| {
        let soon = expiry.is_some_and(|expiry| expiry.at <= survey.horizon);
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
fn explanation(survey: &Survey, client: &Client) -> Option<String> {
    let is_well = client.verdict().state == State::Ok && !client.has_lost_its_guard();
    match client.expiring(survey.horizon) {
        expiring if is_well => Some(expiring?.to_string()),
        Some(expiry) if !expiry.has_passed() => Some(format!("{}; {expiry}", client.detail())),
        _ => Some(client.detail()),
    }
}

pub(super) fn json(survey: &Survey, flags: &Flags) -> Value {
    let date = |expiry: Option<Expiry>| expiry.map(|expiry| text::timestamp(expiry.at));
    let clients = survey.clients.iter().map(|client| {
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
    let certificates = survey.certificates.iter().map(|certificate| {
        json!({
            "path": certificate.path,
            "expires": certificate.expires().map(text::timestamp),
            "state": certificate.state(survey.now).name(),
            "detail": certificate.detail(survey.now),
        })
    });
    let steps = steps(survey, flags).into_iter();
    json!({
        "clients": clients.collect::<Value>(),
        "certificates": certificates.collect::<Value>(),
        "problems": survey.problems.iter().map(|it| &*it.detail).collect::<Value>(),
        "steps": steps.map(|(text, commands)| json!({"text": text, "commands": commands})).collect::<Value>(),
        "unseen": survey.unseen,
    })
}
