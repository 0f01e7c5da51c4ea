//! Sends one `--dns` query in each interval.

use std::rc::Rc;

use crate::sidecar::shared::{Shared, ticker};

pub(crate) async fn run(shared: Rc<Shared>, index: usize) {
    let Some(query) = shared.settings.dns.get(index) else {
        return;
    };
    let mut ticker = ticker(shared.settings.interval);
    loop {
        ticker.tick().await;
        let result = query.run(shared.settings.probe.timeout).await;
        shared.publish(|snapshot| {
            if let Some((_, last)) = snapshot.dns.get_mut(index) {
                *last = result;
            }
        });
    }
}
