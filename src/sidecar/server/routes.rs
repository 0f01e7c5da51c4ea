//! Turns a request and a snapshot into a response.

use std::sync::atomic::Ordering;

use http_body_util::Full;
use hyper::{
    Method, Response, StatusCode, Uri,
    body::Bytes,
    header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};

use super::{metrics, readiness, status};
use crate::sidecar::snapshot::Snapshot;

const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Routes {
    All,
    Metrics,
}

impl Routes {
    pub(super) fn answer(
        self,
        method: &Method,
        uri: &Uri,
        snapshot: &Snapshot,
    ) -> Response<Full<Bytes>> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let not_found = || reply(StatusCode::NOT_FOUND, TEXT, "not found\n");
        let failing = |body: String| reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, body);
        let ok = || reply(StatusCode::OK, TEXT, "ok");
        let ready = |only| match readiness::report(snapshot, only, uri.query().unwrap_or_default())
        {
            Some(Ok(body)) => reply(StatusCode::OK, TEXT, body),
            Some(Err(body)) => failing(body),
            None => not_found(),
        };
        match uri.path() {
            "/metrics" => reply(
                StatusCode::OK,
                "text/plain; version=0.0.4; charset=utf-8",
                metrics::render(snapshot),
            ),
            _ if self == Self::Metrics => not_found(),
            "/healthz" => match snapshot.failing_healthz() {
                Some(restart) => {
                    snapshot.failures_served.fetch_add(1, Ordering::Relaxed);
                    failing(format!("{}\ncure: {}\n", restart.reason, restart.cure))
                }
                None => ok(),
            },
            "/livez" if snapshot.stalled() => failing(format!(
                "no round has ended for {} s\n",
                snapshot.last_round.elapsed().as_secs()
            )),
            "/livez" => ok(),
            "/status" => {
                let json = serde_json::to_string_pretty(&status::render(snapshot));
                reply(StatusCode::OK, "application/json", json.unwrap_or_default() + "\n")
            }
            "/readyz" => ready(None),
            path => path.strip_prefix("/readyz/").map_or_else(not_found, |name| ready(Some(name))),
        }
    }
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{decide::verdict::Condition, sidecar::settings::Settings};

    fn snapshot(restarts: Vec<Condition>) -> Snapshot {
        let mut snapshot = Snapshot::new(&Settings::for_test(), "config".into());
        snapshot.set_verdict(restarts, None);
        snapshot
    }

    fn code(routes: Routes, path: &str, snapshot: &Snapshot) -> u16 {
        routes.answer(&Method::GET, &path.parse().unwrap(), snapshot).status().as_u16()
    }

    #[test]
    fn before_the_first_round_it_is_healthy_but_not_ready() {
        let snapshot = snapshot(Vec::new());
        let codes = ["/healthz", "/livez", "/readyz", "/status", "/metrics", "/", "/readyz/x"];
        assert_eq!(
            codes.map(|path| code(Routes::All, path, &snapshot)),
            [200, 200, 503, 200, 200, 404, 404]
        );
        assert_eq!(
            codes.map(|path| code(Routes::Metrics, path, &snapshot)),
            [404, 404, 404, 404, 200, 404, 404]
        );
    }

    #[test]
    fn a_stalled_sidecar_fails_livez_and_withdraws_its_verdict() {
        let mut snapshot = snapshot(vec![Condition::Broken]);
        assert_eq!(
            ["/healthz", "/livez"].map(|path| code(Routes::All, path, &snapshot)),
            [503, 200]
        );
        assert_eq!(snapshot.stalls_after, Duration::from_secs(45));
        snapshot.stalls_after = Duration::ZERO;
        assert_eq!(
            ["/healthz", "/livez"].map(|path| code(Routes::All, path, &snapshot)),
            [200, 503]
        );
    }
}
