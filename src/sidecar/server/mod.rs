//! Serves the snapshot over HTTP. A request never triggers a probe, and each port has its own
//! thread. So neither a slow round nor a flood on the other port can delay a response.

mod metrics;
mod readiness;
mod routes;
mod status;

pub(crate) use routes::Routes;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    convert::Infallible,
    fs::File,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch::Receiver},
    task::{JoinHandle, LocalSet, spawn_local},
};

use crate::{net::ListenAddress, sidecar::Snapshot};

pub(crate) fn bind(address: ListenAddress) -> io::Result<std::net::TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        // With a short queue, a burst would cost kubelet's connection a retry, which takes 1 s.
        socket.listen(4096)?;
        Ok(socket.into())
    };
    match address {
        ListenAddress::One(address) => listen(address),
        ListenAddress::Everywhere(port) => listen((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_: io::Error| listen((Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

/// Binds, and then serves in the background for as long as the process lives.
pub(crate) fn start(
    address: ListenAddress,
    routes: Routes,
    snapshots: Receiver<Arc<Snapshot>>,
) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The runtime is leaked because it serves until the process exits, and dropping it here, inside
    // another runtime, would panic.
    let runtime = &*Box::leak(Box::new(runtime));
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(bind(address)?)?
    };
    let bound = listener.local_addr()?;
    let serve = move || {
        let server =
            Rc::new(Server { routes, snapshots, open: RefCell::default(), turn: Mutex::new(()) });
        LocalSet::new().block_on(runtime, server.accept(listener))
    };
    std::thread::Builder::new().spawn(serve)?;
    Ok(bound)
}

struct Server {
    routes: Routes,
    snapshots: Receiver<Arc<Snapshot>>,
    open: RefCell<HashMap<u64, Open>>,
    /// The queue for every request but a connection's first.
    turn: Mutex<()>,
}

struct Open {
    last_used: Rc<Cell<Instant>>,
    task: JoinHandle<()>,
}

impl Server {
    async fn accept(self: Rc<Self>, listener: TcpListener) {
        // A spare file descriptor. It is closed when none is left, so that kubelet's connection can
        // be accepted.
        let mut spare = None;
        let mut short = false;
        for id in 0.. {
            if spare.is_none() && !short {
                spare = File::open("/").ok();
            }
            short = false;
            match listener.accept().await {
                Ok((stream, _)) => {
                    while self.open.borrow().len() >= self.cap() && self.close_oldest().await {}
                    let last_used = Rc::new(Cell::new(Instant::now()));
                    let task = spawn_local(self.clone().serve(id, stream, last_used.clone()));
                    self.open.borrow_mut().insert(id, Open { last_used, task });
                    // A flood of connections must not starve those that are open.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    short =
                        matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
                    if !(short && (spare.take().is_some() || self.close_oldest_if_idle().await)) {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                }
            }
        }
    }

    /// The most connections that this port keeps open. Both ports together leave more than half of
    /// the file descriptors to the probes.
    fn cap(&self) -> usize {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let usable = usize::try_from(limit.saturating_sub(24)).unwrap_or(usize::MAX);
        match self.routes {
            Routes::All => (usable / 3).clamp(2, 256),
            Routes::Metrics => (usable / 8).clamp(1, 32),
        }
    }

    /// Closes the oldest connection, but only if one is idle. `accept` reports a shortage of
    /// descriptors even when no client is waiting, and a connection that has only just arrived must
    /// not be closed for that.
    async fn close_oldest_if_idle(&self) -> bool {
        let idle = |open: &Open| open.last_used.get().elapsed() > Duration::from_millis(100);
        let any = self.open.borrow().values().any(idle);
        any && self.close_oldest().await
    }

    /// Closes the connection that has gone longest without a request. Refusing the new one would
    /// lock kubelet out.
    async fn close_oldest(&self) -> bool {
        let oldest = self
            .open
            .borrow()
            .iter()
            .min_by_key(|(_, open)| open.last_used.get())
            .map(|(id, _)| *id);
        let Some(open) = oldest.and_then(|id| self.open.borrow_mut().remove(&id)) else {
            return false;
        };
        open.task.abort();
        let _closed = open.task.await;
        true
    }

    /// Queues a request on a reused connection. kubelet opens a new connection for each probe, and
    /// so never waits here. Other clients may have pipelined thousands of requests, so together
    /// they get only one response for each poll of the sockets.
    async fn wait_for_turn(&self) {
        let _turn = self.turn.lock().await;
        tokio::task::yield_now().await;
    }

    async fn serve(self: Rc<Self>, id: u64, stream: TcpStream, last_used: Rc<Cell<Instant>>) {
        let (server, reused) = (&*self, Cell::new(false));
        let service = service_fn(|request| {
            last_used.set(Instant::now());
            let must_queue = reused.replace(true);
            async move {
                if must_queue {
                    server.wait_for_turn().await;
                }
                let snapshot = server.snapshots.borrow().clone();
                let response = server.routes.answer(request.method(), request.uri(), &snapshot);
                Ok::<_, Infallible>(response)
            }
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(2))
            .max_buf_size(8192)
            .half_close(true)
            .writev(false)
            .serve_connection(TokioIo::new(stream), service)
            .await;
        if let Err(error) = served {
            tracing::trace!(%error, "a connection ended early");
        }
        self.open.borrow_mut().remove(&id);
    }
}
