//! `check --all-contexts`: tests all contexts of a kubeconfig concurrently.

use std::{rc::Rc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::attempt::Attempt;
use crate::{
    apiserver::{Prober, Right, Settings},
    base::{
        finding::{Class, ProbeResult},
        side_by_side,
    },
    commands::output::{self, Cell, Colour},
    kubeconfig::{Contexts, Source, shown},
};

/// Each context's name and its attempt, sorted by name.
pub(super) struct AllContexts(Vec<(String, Attempt)>);

impl AllContexts {
    pub(super) async fn probe(
        contexts: Contexts,
        settings: &Settings,
        expires_within: Option<Duration>,
    ) -> Self {
        // An exec plugin may prompt the user or open a browser, so only one runs at a time.
        let plugin_lock = Rc::new(Mutex::new(()));
        let jobs = contexts.into_iter().map(|(name, mut loaded)| {
            let plugin_lock = plugin_lock.clone();
            let mut prober = Prober::new(settings.clone(), false);
            async move {
                if let Ok(credentials) = &loaded
                    && credentials.fixed.plugin.is_some()
                {
                    let _turn = plugin_lock.lock().await;
                    loaded = prober.run_plugin(credentials).await.and(loaded);
                }
                (name, Attempt::probe(loaded, &mut prober, expires_within).await)
            }
        });
        Self(side_by_side("contexts", jobs.collect()).await)
    }

    pub(super) fn exit_code(&self) -> u8 {
        let codes = self.0.iter().map(|(_, attempt)| attempt.exit_code());
        codes.filter(|&code| code != 0).min().unwrap_or(0)
    }

    pub(super) fn json(&self, source: &Source, rights: &[Right]) -> Value {
        let one = |(name, attempt): &(String, Attempt)| {
            let mut json = attempt.json(source, rights);
            if let Some(fields) = json.as_object_mut() {
                fields.insert("context".into(), name.as_str().into());
            }
            json
        };
        json!({"contexts": self.0.iter().map(one).collect::<Value>()})
    }

    /// Formats a table of all contexts, followed by the problem of each context that did not pass.
    pub(super) fn text(&self, colour: bool) -> String {
        let rows = self.0.iter().map(|(name, attempt)| row(name, attempt)).collect();
        let mut page = output::table(["CONTEXT", "RESULT", "EXPIRES"], rows, colour);
        let failed: Vec<_> =
            self.0.iter().filter(|(_, attempt)| attempt.exit_code() != 0).collect();
        for (name, attempt) in &failed {
            let finding = &attempt.outcome.finding;
            page += &format!("\n{}\n", shown::name(name));
            if finding.result != ProbeResult::Ok {
                page += &output::paragraph("  ", &finding.detail);
                page += &output::paragraph("  cure: ", &finding.cure);
            }
            page.extend(
                attempt.expiring().map(|expiry| output::paragraph("  ", &expiry.to_string())),
            );
        }
        page + &format!("\n{} of {} passed\n", self.0.len() - failed.len(), self.0.len())
    }
}

fn row(name: &str, attempt: &Attempt) -> [Cell; 3] {
    let result = attempt.outcome.finding.result;
    let colour = match result.class() {
        Class::Ok => Colour::Green,
        Class::Broken | Class::Denied => Colour::Red,
        Class::Unavailable | Class::Unknown => Colour::Yellow,
    };
    [
        Cell::plain(shown::name(name)),
        Cell(result.name().into(), Some(colour)),
        output::time_left(attempt.expiry.map(|expiry| expiry.left), attempt.expiring().is_some()),
    ]
}
