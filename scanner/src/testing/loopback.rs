//! An HTTP server on its own thread, so that it serves blocking and async tests alike.

use std::io;
use std::net::SocketAddr;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use s3s::{Body, HttpRequest, HttpResponse};
use tokio::net::TcpSocket;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Stops when dropped.
pub struct Loopback {
    address: SocketAddr,
    _stop: DropGuard,
}

impl Loopback {
    /// An error from `answer` closes the connection.
    pub fn start<F>(answer: impl Fn(HttpRequest) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<HttpResponse>> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.expect("a runtime starts");
        let listen = || {
            let (_inside, socket) = (runtime.enter(), TcpSocket::new_v4()?);
            socket.bind(([127, 0, 0, 1], 0).into())?;
            let listener = socket.listen(1024)?;
            io::Result::Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = listen().expect("loopback has a free port");
        let accept = async move {
            while let Ok((socket, _)) = listener.accept().await {
                _ = socket.set_nodelay(true);
                let answer = answer.clone();
                let service = service_fn(move |request: http::Request<Incoming>| {
                    answer(request.map(Body::from))
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        std::thread::spawn(move || runtime.block_on(stopped.run_until_cancelled(accept)));
        Self {
            address,
            _stop: stop.drop_guard(),
        }
    }

    /// `http://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
